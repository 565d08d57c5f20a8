"""Strategies for damaged input, and the limits that a parser must keep to."""

import os
import resource
import signal
import warnings
from contextlib import contextmanager
from pathlib import Path

import hypothesis
from hypothesis import strategies as st

_SPARE_MEMORY = 512 * 2**20
# Processor time, which a busy machine does not stretch. It only ends a parse that has run away.
_HUNG_AFTER = 10
_STATM = Path("/proc/self/statm")

ODD = [
    *"\0\n\r\t \x1b\x7f\x85\u2028\u202e\ufeff\ud800\u0130\xdf\xb2\u0663\U0001f4a5",
    *"-+.,:;=/\\_~*?!&%#@$|<>()[]{}\"'0aA",
    *("", "nan", "inf", "null", "true", "1e99", "1e-99", "1e999", "-1", "9" * 20, "9" * 400),
    *("${", "${HOME}", "{99999999999}", "(?", '"\\U99999999"', '"\\ud800"', "<<: ", "&a ", "*a"),
]


class Hung(BaseException):
    """Not an Exception, so that no parser can catch it."""


@contextmanager
def bounded():
    """Inside, a hang is an AssertionError, and a blow-up is a MemoryError."""

    def interrupt(number, frame):
        raise Hung

    limits = resource.getrlimit(resource.RLIMIT_AS)
    if _STATM.exists() and limits[1] == resource.RLIM_INFINITY:
        used = int(_STATM.read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + _SPARE_MEMORY, limits[1]))
    handler = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, _HUNG_AFTER)
    try:
        yield
    except Hung as hung:
        raise AssertionError("it hangs") from hung
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def fuzz(check, *strategies, examples=60):
    @hypothesis.seed(int(os.environ.get("SCALEBRIDGE_TEST_SEED", 1)))
    @hypothesis.settings(
        max_examples=int(os.environ.get("SCALEBRIDGE_TEST_EXAMPLES", examples)),
        # Shrinking a hang would take hours.
        phases=[hypothesis.Phase.generate],
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(st.tuples(*strategies))
    def run(arguments):
        with bounded():
            check(*arguments)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Generating overly large repr")
        run()


def damaged(*samples):
    """A sample, with some stretches replaced or repeated. Repeats bring out backtracking."""
    is_text = isinstance(samples[0], str)
    pieces = st.sampled_from(ODD) | st.text(max_size=3) if is_text else st.binary(max_size=4)
    times = st.sampled_from((1, 1, 1, 1, 2, 50, 5000))
    place = st.integers(0, max(map(len, samples)))
    edit = st.tuples(place, st.integers(0, 6), st.none() | pieces, times)

    def apply(sample, edits):
        for start, length, piece, count in edits:
            start %= len(sample) + 1
            piece = sample[start : start + length] if piece is None else piece
            sample = sample[:start] + (piece * count)[:30_000] + sample[start + length :]
        return sample

    return st.builds(apply, st.sampled_from(samples), st.lists(edit, min_size=1, max_size=3))


_VALUES = st.recursive(
    st.sampled_from([*ODD, None, True, 0, -1, 0.5, 10**400, float("nan"), float("inf")]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(ODD), inner),
    max_leaves=3,
)


@st.composite
def reshaped(draw, value):
    """A document with one part removed, renamed, damaged, or of another type."""
    if isinstance(value, str) and draw(st.integers(0, 3)):
        return draw(damaged(value))
    if not (isinstance(value, dict | list) and value and draw(st.integers(0, 9)) < 9):
        return draw(_VALUES)
    copy = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    match draw(st.integers(0, 9)):
        case 8:
            del copy[key]
        case 9 if isinstance(value, dict):
            copy[draw(damaged(key))] = copy.pop(key)
        case _:
            copy[key] = draw(reshaped(value[key]))
    return copy
