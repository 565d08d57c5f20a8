"""Runs fault schedules by the hundred: `check_schedules(MyWorld, count)`."""

import gc
import logging
import os
import threading
import time
from collections import Counter
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import structlog

from scalebridge.backend import BackgroundReads, follow_pages
from tests.support.schedules import Schedule

# A short run can meet a rare excuse by chance.
_BY_CHANCE = 2


class _InlinePool(Executor):
    def __init__(self, *_):
        pass

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


def _inline_thread(target, **_):
    return SimpleNamespace(start=target)


@contextmanager
def _on_one_thread(listener):
    def divert(logger, level, entry):
        listener(entry)
        raise structlog.DropEvent

    threads = SimpleNamespace(**vars(threading) | {"Thread": _inline_thread})
    with (
        patch("scalebridge.fleet.engine.describer.ThreadPoolExecutor", _InlinePool),
        patch("scalebridge.fleet.runtime.threading", threads),
        patch.object(BackgroundReads, "_spawn", lambda self, name, work: work()),
        patch("scalebridge.backend.transport._PAGE_PAUSE", 0),
        patch.dict(follow_pages.__kwdefaults__, most_pages=6),
    ):
        logs = structlog.get_config()
        structlog.configure(processors=[divert])
        logging.disable(logging.CRITICAL)
        try:
            yield
        finally:
            logging.disable(logging.NOTSET)
            structlog.configure(**logs)


def play(world_class, seed):
    """Run one schedule, and return it."""
    with (
        _on_one_thread(lambda entry: run.logged(entry)),
        patch("scalebridge.fleet.engine.group.report", lambda *all: run.reported(*all)),
    ):
        run = Schedule(world_class, seed)
        try:
            run.play()
        except Exception as error:
            error.add_note("\n".join(run.trace))
            error.add_note(f"Replay: SCALEBRIDGE_TEST_SEED={seed} SCALEBRIDGE_TEST_EXAMPLES=1")
            raise
    return run


def check_schedules(world_class, count):
    """Schedules have consecutive seeds. The environment can choose the first, and how many."""
    first = int(os.environ.get("SCALEBRIDGE_TEST_SEED", 1))
    count = int(os.environ.get("SCALEBRIDGE_TEST_EXAMPLES", count))
    tally, excuses, caps = Counter(), Counter(), {}
    failed, first_error, began = [], None, time.process_time()
    try:
        for seed in range(first, first + count):
            try:
                run = play(world_class, seed)
            except Exception as error:
                print(f"seed {seed} failed: {error!r}"[:160], flush=True)
                failed.append(seed)
                first_error = first_error or error
            else:
                tally += run.tally
                excuses += run.excuses
                caps = run.world.excuses
            if seed == first:
                gc.freeze()  # the SDK's models are loaded now, and are slow to search for garbage
    finally:
        gc.unfreeze()
    each = (time.process_time() - began) / count
    print(f"\n{count} schedules from seed {first}, {each:.3f}s each; failing seeds: {failed}")
    print(", ".join(f"{number} {name}" for name, number in sorted(tally.items())))
    for name, cap in caps.items():
        print(f"{excuses[name]:5} excused (cap {cap} in 1,000 schedules): {name}")
    if first_error:
        raise first_error
    check_caps(excuses, caps, count)


def check_caps(excuses, caps, count):
    over = [name for name, n in excuses.items() if n > caps[name] * count / 1000 + _BY_CHANCE]
    assert not over, f"excused too often: {over}"


def check_caught(world_class, symptom, first=1):
    """For a test that has broken the service: a schedule must fail, and in that way.

    `first` only saves time: it is a seed that did so when the test was written.
    """
    for seed in range(first, first + 2000):
        try:
            play(world_class, seed)
        except AssertionError as error:
            if symptom in str(error):
                print(f"caught by seed {seed}")
                return
    raise AssertionError(f"no schedule ended with {symptom!r}")
