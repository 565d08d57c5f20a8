"""Changes a group's size, so that its controller has no victim to choose.

A lower size takes four steps: take a turn in the record, mark the victims and nothing else, read
again, and lower the replicas if the turn is still ours. That last write also records the victims.
Before it, nothing has happened. After it, any process can see them out.
"""

from collections.abc import Sequence
from contextlib import suppress

from scalebridge.backend import (
    BackendError,
    Conflict,
    Context,
    NotFound,
    OutcomeUnknown,
    Rejected,
    Unavailable,
)
from scalebridge_clusterapi.api import UNPROCESSABLE, Api
from scalebridge_clusterapi.census import Census
from scalebridge_clusterapi.marks import Marks, leftover_turns, marks_on
from scalebridge_clusterapi.names import MACHINE, POOL
from scalebridge_clusterapi.objects import Json, MachineObject, find
from scalebridge_clusterapi.reader import Reader
from scalebridge_clusterapi.record import ANNOTATION, Record

_RECORD = f"/metadata/annotations/{ANNOTATION.replace('/', '~1')}"
# How long another replica gets for its turn, before a poll ends it and takes its marks off.
_LONGEST_TURN = 60.0


class Writer:
    def __init__(self, api: Api, reader: Reader, context: Context) -> None:
        self._api, self._reader, self._context = api, reader, context
        self._marks = Marks(api)
        self._lowering: set[str] = set()

    def raise_to(self, census: Census, replicas: int) -> None:
        if census.halt:
            raise Rejected(f"{census.name} {census.halt}", code="Paused")
        if not census.is_rolling_out:
            _check_no_surplus(census)
        self._write(census, census.record_text, replicas, None)

    def lower(self, census: Census, count: int, victims: Sequence[MachineObject]) -> None:
        """By `count`: these Machines, and the rest from those that are not made yet."""
        uids = {each.uid for each in victims}
        _check_can_lower(census, count, uids)
        self._lowering.add(census.name)
        try:
            record, expected = self._next_turn(census, census.record), census.record_text
            latest = census
            if victims or census.paid:
                expected = self._take_turn(census, record)
                self._marks.arrange(census, uids, record.turn)
                _check_marked(latest := self._reader.read(census.name), count, victims)
                record = self._next_turn(census, record, victims)
            # A Machine that is made meanwhile has no mark, and only the status tells of it.
            version = latest.scalable.metadata.resource_version if count > len(victims) else None
            self._write(census, expected, census.replicas - count, record, version)
        finally:
            self._lowering.discard(census.name)

    def tend(self, census: Census) -> None:
        """Finish what has been paid for, and undo what a failed attempt left behind."""
        if self._context.read_only or census.halt or census.name in self._lowering:
            return
        try:
            if census.started:
                self._give_back(census)
            elif census.paid:
                self._see_out(census)
            else:
                self._sweep(census)
        except (Conflict, NotFound):
            pass  # the next poll starts from a newer read
        except Rejected as error:
            self._context.warn_once(f"{census.name}: a removal cannot be finished: {error}")
        except BackendError as error:
            self._context.log.warning("%s: a removal is not finished yet: %s", census.name, error)

    def _give_back(self, census: Census) -> None:
        """Make room again for cancelled Machines that have started. `_sweep` unmarks them."""
        replicas = census.replicas + min(len(census.started), census.surplus)
        self._write(census, census.record_text, replicas, self._next_turn(census, census.record))
        names = ", ".join(each.name for each in census.started)
        self._context.log.warning("%s: kept %s, which started after all", census.name, names)

    def _see_out(self, census: Census) -> None:
        """A controller spares a marked Machine if it is short of others, or one is deleting.

        Only once it has seen the size: before, it would replace the Machine and then pick any.
        """
        if census.is_observed and census.unmade >= len(census.paid):
            for each in census.paid.values():
                path = census.flavour.path(MACHINE, each.metadata.namespace, each.name)
                preconditions = {"uid": each.uid}
                if not each.is_filled:  # if it has started since the read, it must stay
                    preconditions["resourceVersion"] = each.metadata.resource_version
                with suppress(Conflict, NotFound):
                    self._api.delete(path, preconditions)
        elif self._turn_is_over(census):
            name = min(each.name for each in census.paid.values())
            self._context.warn_once(
                f"{census.name} was lowered, but its controller has not deleted {name}; "
                "check that the controller is running"
            )

    def _sweep(self, census: Census) -> None:
        if census.surplus or not (turns := leftover_turns(census)):
            return
        is_open = max(turns.values()) >= census.record.turn
        # A controller that is behind may still act on a lower size.
        if (is_open or not census.is_observed) and not self._turn_is_over(census):
            return
        if is_open:
            self._take_turn(census, self._next_turn(census, census.record))
        for each in census.staying:
            if each.uid in turns:
                self._marks.restore(census.flavour, each)

    def _turn_is_over(self, census: Census) -> bool:
        return abs(self._context.clock.now() - census.record.at) >= _LONGEST_TURN

    def _next_turn(
        self, census: Census, record: Record, victims: Sequence[MachineObject] = ()
    ) -> Record:
        removed = [uid for uid in record.removed if uid in census.paid]
        cancelled = [uid for uid in record.cancelled if uid in census.paid]
        for each in victims:
            (removed if each.is_filled else cancelled).append(each.uid)
        return Record(
            turn=record.turn + 1,
            at=int(self._context.clock.now()),
            removed=tuple(removed),
            cancelled=tuple(cancelled),
        )

    def _take_turn(self, census: Census, record: Record) -> str:
        try:
            self._write(census, census.record_text, census.replicas, record)
        except OutcomeUnknown as error:
            raise Unavailable(str(error)) from None  # if it lands, it changes no size
        return record.text()

    def _write(
        self,
        census: Census,
        expected: str | None,
        replicas: int,
        record: Record | None,
        version: str | None = None,
    ) -> None:
        """Provided that the spec is as it was read, and the record is `expected`.

        Status updates pass, unless a resource `version` is given. To the API server, a test for
        null means that the field is absent.
        """
        metadata = census.scalable.metadata
        tests = {"uid": metadata.uid, "generation": metadata.generation}
        tests |= {"resourceVersion": version} if version else {}
        patch: list[Json] = [
            *({"op": "test", "path": f"/metadata/{k}", "value": v} for k, v in tests.items()),
            {"op": "test", "path": _RECORD, "value": expected},
            {"op": "replace", "path": "/spec/replicas", "value": replicas},
            *([{"op": "add", "path": _RECORD, "value": record.text()}] if record else []),
        ]
        try:
            stored = find(self._api.patch(census.path, patch), "spec.replicas")
        except Rejected as error:
            if error.code == UNPROCESSABLE and not self._still_passes(census, tests, expected):
                raise Conflict(f"{census.name} changed since it was read") from None
            raise
        if stored != replicas:
            raise OutcomeUnknown(f"{census.name} was set to {replicas}, but reads {stored!r}")

    def _still_passes(self, census: Census, tests: Json, expected: str | None) -> bool:
        try:
            now = self._api.get(census.path)
        except BackendError:
            return False  # nothing was written, and the core's next read will tell
        annotations = find(now, "metadata.annotations")
        return (
            all(find(now, f"metadata.{key}") == value for key, value in tests.items())
            and isinstance(annotations, dict)
            and annotations.get(ANNOTATION) == expected
        )


def tied_with_marks(census: Census) -> list[MachineObject]:
    """OpenShift ranks a Machine with an error as high as a marked one, and nothing higher."""
    openshift = census.flavour.is_openshift
    return [each for each in census.staying if openshift and each.status.has_error]


def _check_no_surplus(census: Census) -> None:
    if census.surplus:
        raise Conflict(f"{census.name} has more Machines than replicas, and is deleting some")


def _check_can_lower(census: Census, count: int, victims: set[str]) -> None:
    named = [each for each in census.staying if each.uid in victims]
    nodes = [each for each in named if each.status.node_name]
    # The controller of a rollout picks the MachineSet that shrinks, whatever is marked.
    if obstacle := census.halt or ("is rolling out" if census.is_rolling_out else ""):
        raise (Rejected if nodes else Conflict)(f"{census.name} {obstacle}, and cannot shrink")
    _check_no_surplus(census)
    if census.size - len(victims) > census.replicas - count:
        raise Conflict(f"{census.name} has made a Machine since it was read")
    going = [*census.paid.values(), *named]
    rivals = [each for each in tied_with_marks(census) if each.uid not in victims]
    if all(each.status.has_error or not each.is_filled for each in going):
        # Or dead Machines would wait for each other. One without an instance is only an order.
        rivals = [each for each in rivals if each.is_filled]
    if not (rivals and going):
        return
    dead_node = next((each for each in rivals if each.status.node_name), None)
    message = f"OpenShift might delete the failed Machine {(dead_node or rivals[0]).name} instead"
    if dead_node and not all(each.status.has_error for each in nodes):
        # The autoscaler takes many minutes to name that one. Told now, it frees the drained node.
        raise Rejected(f"{message}; delete that one first", code="FailedMachine")
    # Once the autoscaler names that one too, both removals are sent as one.
    raise Conflict(message)


def _check_marked(census: Census, count: int, victims: Sequence[MachineObject]) -> None:
    staying = {each.uid: each for each in census.staying}
    left = {each.uid for each in victims if each.uid in staying}
    # A set replaces one that others have deleted. A pool may act on the mark alone.
    if len(left) < len(victims) and census.kind != POOL:
        raise Conflict(f"a Machine of {census.name} was deleted meanwhile")
    if any(staying[each.uid].is_filled > each.is_filled for each in victims if each.uid in left):
        raise Conflict(f"a Machine of {census.name} has started after all")
    if {uid for uid, each in staying.items() if marks_on(census.flavour, each)} != left:
        raise Conflict(f"someone else has changed the marks on the Machines of {census.name}")
    _check_can_lower(census, count, left)
