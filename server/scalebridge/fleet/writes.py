"""Writes that the cloud has not finished with, and their callers' claim on the answer."""

import threading
import uuid
from dataclasses import dataclass, field
from typing import ClassVar

from scalebridge.backend import BackendError, Group, Instance
from scalebridge.fleet.refusal import Refusal
from scalebridge.fleet.slots import Slot


class Ticket:
    """Decides, once, whether the caller hears the cloud's answer or an early OK."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._refusal: Refusal | None = None
        self._answered = False

    @property
    def open(self) -> bool:
        return not self._closed.is_set()

    def answer(self, refusal: Refusal | None = None) -> bool:
        """Return False if the caller has been told OK already."""
        with self._lock:
            if not self.open:
                return False
            self._refusal, self._answered = refusal, True
            self._closed.set()
            return True

    def wait(self, timeout: float) -> bool:
        """Return True if the cloud accepted in time, False if the write goes on, or raise."""
        self._closed.wait(timeout)
        with self._lock:
            self._closed.set()
        if self._refusal:
            raise self._refusal
        return self._answered


@dataclass(eq=False, kw_only=True)
class Write:
    operation: ClassVar[str]

    allowance: ClassVar[str] = "resize"
    """Clouds throttle each kind of request apart."""

    caller: str
    expires: float
    """It is not sent after this."""

    ticket: Ticket = field(default_factory=Ticket)
    request_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    due: float = 0.0
    delays: int = 0
    failures: int = 0
    error: BackendError | None = None

    sent: int = 0
    """How many machines it was last sent for."""

    accepted: bool = False

    at_cloud: bool = False
    """Sent and not refused, so it can neither expire nor be sent again."""


@dataclass(eq=False, kw_only=True)
class Growth(Write):
    operation = "grow"

    slots: list[Slot]

    base: Group | None = None
    """The read behind a send whose outcome is unknown. That send may still land."""


@dataclass(eq=False, kw_only=True)
class Removal(Write):
    operation = "remove"
    allowance = "remove"

    machines: dict[str, Instance]
    """By key, as they were when named: a cloud may give the same id to another machine."""

    unlisted: set[str]
    """Named keys that no read has shown yet."""

    stand_ins: set[str]
    """Keys that the minimum does not bind."""

    nodeless: set[str]
    """Keys named for having no node. One that gets a node meanwhile has not been drained."""

    named_at: float

    alone: bool = False
    """A batch with this in it failed, and it may be the cause."""


@dataclass(eq=False, kw_only=True)
class Cancellation(Write):
    """Withdraws whichever slots are cancelled when it is sent."""

    operation = "cancel"

    def __post_init__(self) -> None:
        self.ticket.wait(0)  # its callers are answered at once
