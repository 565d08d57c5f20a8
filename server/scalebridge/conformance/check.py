"""What a check is, and how it ends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from scalebridge.conformance.releases import EVERY, Releases

T = TypeVar("T")


class Broken(Exception):
    """The rule is broken. `unfit` narrows the releases that this affects."""

    def __init__(self, message: str, unfit: Releases | None = None) -> None:
        super().__init__(message)
        self.unfit = unfit


class Skipped(Exception):
    """The rule is optional, or cannot be tested. Some releases need even what is optional."""

    def __init__(self, message: str, unfit: Releases = frozenset()) -> None:
        super().__init__(message)
        self.unfit = unfit


def require(condition: object, message: str) -> None:
    if not condition:
        raise Broken(message)


@dataclass(frozen=True, slots=True)
class Result:
    name: str
    rule: str
    status: Literal["passed", "failed", "skipped"]
    detail: str = ""
    consequence: str = ""
    unfit: Releases = frozenset()


@dataclass(frozen=True, slots=True)
class Check(Generic[T]):
    name: str
    rule: str
    consequence: str
    releases: Releases
    test: Callable[[T], None]

    def run(self, subject: T) -> Result:
        try:
            self.test(subject)
        except Skipped as skip:
            return self.skip(str(skip), skip.unfit)
        except Broken as fault:
            unfit = self.releases if fault.unfit is None else fault.unfit
            return Result(self.name, self.rule, "failed", str(fault), self.consequence, unfit)
        return Result(self.name, self.rule, "passed")

    def skip(self, reason: str, unfit: Releases = frozenset()) -> Result:
        return Result(self.name, self.rule, "skipped", reason, unfit=unfit)


class Checks(list[Check[T]]):
    def add(
        self, consequence: str, releases: Releases = EVERY
    ) -> Callable[[Callable[[T], None]], Callable[[T], None]]:
        """The function gives the check its name, and its docstring states the rule."""

        def register(test: Callable[[T], None]) -> Callable[[T], None]:
            name = test.__name__.replace("_", "-")
            self.append(Check(name, test.__doc__ or "", consequence, releases, test))
            return test

        return register
