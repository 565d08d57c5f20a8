"""What a step asks the engine to do. Recording and sending follow from the state itself."""

from typing import NamedTuple

from scalebridge.backend import Failure
from scalebridge.fleet.model.placeholders import Placeholders
from scalebridge.fleet.model.refusal import Refusal
from scalebridge.fleet.model.writes import Write


class Reply(NamedTuple):
    call_id: str
    refusal: Refusal | None = None

    finished: bool = False
    """Whether nothing is left to send."""


class WriteAccepted(NamedTuple):
    write: Write


class WriteFailed(NamedTuple):
    write: Write
    reason: str
    failure: Failure

    machines_kept: int = 0
    """Of those whose removal had been acknowledged."""


class Reinstated(NamedTuple):
    """These units of an order need no request, as cancelled ones were still at the cloud."""

    placeholders: Placeholders


class OutcomeLost(NamedTuple):
    reason: str


class MachineSpared(NamedTuple):
    key: str
    why: str


class Warn(NamedTuple):
    message: str


class PollSoon(NamedTuple):
    """The cloud has changed."""


Effect = (
    Reply | WriteAccepted | WriteFailed | Reinstated | OutcomeLost | MachineSpared | Warn | PollSoon
)
