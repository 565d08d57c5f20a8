"""Each measurement. It yields rows of (figure, result, target, whether that was met)."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.bench.bed import cpu_seconds, empty_handler, mebibytes, restart, scalebridge
from tests.bench.loop import alternate, loop_over
from tests.bench.world import GROUPS
from tests.support.client import node
from tests.support.service import SCALEBRIDGE, Service, group, simulated

NODES = 5_000


def loop(options):
    # Each round has new processes, as two of one program can differ by a tenth for all their life.
    rounds, cpu = [], [0.0, 0.0]
    with scalebridge(NODES) as ours:
        for number in range(options.rounds):
            if number:
                restart(ours)
            with empty_handler() as empty:
                empty.caller.time(ours.calls[:1000])
                both = ours, empty
                before = [cpu_seconds(each.process) for each in both]
                rounds.append(alternate(*[(each.caller, ours.calls) for each in both]))
                for index, each in enumerate(both):
                    cpu[index] += cpu_seconds(each.process) - before[index]
    ratios, own = sorted(a / b for a, b in rounds), median(a for a, _ in rounds)
    result = f"{median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f}); {own:.1f} s"
    title = f"One loop of {len(ours.calls):,} calls, against the empty handler"
    yield title, result, "1.15x", median(ratios) <= 1.15
    yield "The server's CPU time, against the empty handler's", f"{cpu[0] / cpu[1]:.2f}x", "", None


def scale(options):
    with scalebridge(NODES * 10) as large, scalebridge(NODES) as small:
        repeated = list(itertools.islice(itertools.cycle(small.calls), len(large.calls)))
        step = len(repeated) // options.rounds + 1
        parts = [slice(start, start + step) for start in range(0, len(repeated), step)]
        rounds = [
            alternate((large.caller, large.calls[part]), (small.caller, repeated[part]))
            for part in parts
        ]
    # Not the median, which would hide background work that comes in bursts.
    ratio = sum(slow for slow, _ in rounds) / sum(quick for _, quick in rounds)
    ratios = sorted(slow / quick for slow, quick in rounds)
    result = f"{ratio:.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    yield "Time per call at 50,000 nodes, against 5,000", result, "1.1x", ratio <= 1.1


def requests(options):
    # With no poll falling due, any request would be a read's doing.
    with scalebridge(NODES, poll_interval="24h") as ours:
        before = ours.world.counts()["cloud requests"]
        ours.caller.time(ours.calls)
        for name in ours.process.client.groups():
            ours.process.client.instances(name)
        count = ours.world.counts()["cloud requests"] - before
    yield "Cloud requests made by a loop's reads", str(count), "0", count == 0


def stalls(options):
    with scalebridge(NODES) as ours, empty_handler() as empty:
        world = ours.world
        for name, begin, counter, amount in (
            ("the node watch relists", world.expire_watch, "node lists", 1),
            ("Azure relists 5,000 VMs", world.change_every_set, "VMs listed", NODES),
        ):
            gaps = []
            for _ in range(3):
                goal = world.counts()[counter] + amount
                begin()
                gaps.append(_slowest(ours, empty, lambda: world.counts()[counter] >= goal))  # noqa: B023
            own, other = (1000 * max(each) for each in zip(*gaps, strict=True))
            result = f"{own - other:+.0f} ms ({own:.0f} against {other:.0f})"
            yield f"Slowest call while {name}", result, "+25 ms", own - other <= 25


def _slowest(ours, empty, is_done):
    """Call by call in turn, until two seconds after the last page, which covers its digestion."""
    slowest, end, limit = [0.0, 0.0], float("inf"), time.monotonic() + 300
    for number, call in enumerate(itertools.cycle(ours.calls)):
        for index, each in enumerate((ours, empty)):
            slowest[index] = max(slowest[index], each.caller.time([call]))
        if number % 500 == 0:
            ours.caller.send(ours.calls[0])
            end = min(end, time.monotonic() + 2) if is_done() else end
            assert time.monotonic() < limit, "the relist never ended"
            if time.monotonic() > end:
                break
    return slowest


def memory(options):
    """Each loop asks about one group's nodes and replaces three, now and then by our own writes."""
    with scalebridge(NODES) as ours:
        client, samples = ours.process.client, []
        for number in range(options.loops):
            pool = f"pool{number % GROUPS:02}"
            members = ours.world.nodes(pool)
            ours.caller.time(ours.calls if number % 100 == 0 else loop_over(members))
            if number % 11:
                ours.world.replace_oldest(pool, 3)
            else:
                client.increase(pool, 3)
                client.delete(pool, *(node(n["providerID"], n["name"]) for n in members[:3]))
            if number % 250 == 0:
                ours.world.expire_watch()
            if number % 10 == 0:
                ours.process.get("/metrics")
            samples.append(mebibytes(ours.process, "VmRSS"))
        peak = mebibytes(ours.process, "VmHWM")
    yield "Peak memory, with Azure and the node watch", f"{peak:.0f} MiB", "200 MiB", peak <= 200
    fifth = len(samples) // 5
    levels = [median(samples[start : start + fifth]) for start in range(0, 5 * fifth, fifth)]
    title = f"Memory in each fifth of {options.loops:,} shortened loops with churn"
    steady = levels[-1] <= levels[1] * 1.02
    yield (
        title,
        ", ".join(f"{each:.0f}" for each in levels) + " MiB",
        "level after the first",
        steady,
    )


def idle(options):
    with scalebridge(NODES) as ours:
        time.sleep(65)  # for a minute after a call, it still looks after the nodes
        before, seconds = cpu_seconds(ours.process), 120
        time.sleep(seconds)
        share = 100 * (cpu_seconds(ours.process) - before) / seconds
    yield "CPU when no one is calling", f"{share:.1f}% of a core", "under 2%", share < 2


def start(options):
    with tempfile.TemporaryDirectory() as directory:
        # An installed package has its bytecode, which the first run writes here.
        env = {"PYTHONPYCACHEPREFIX": directory, "PYTHONDONTWRITEBYTECODE": ""}

        def run(*command):
            subprocess.run(command, env=os.environ | env, check=True, capture_output=True)

        def serve():
            service = Service(Path(directory), {"backends": [simulated(group(size=3))]}, env=env)
            service.start().kill()

        steps = [lambda: run(sys.executable, "-c", ""), lambda: run(*SCALEBRIDGE, "--help"), serve]
        rounds = [[_seconds(step) for step in steps] for _ in range(options.rounds + 1)]
    bare, *others = map(median, zip(*rounds[1:], strict=True))
    titles = {"`scalebridge --help`": 0.3, "Start to ready, on the simulated cloud": 1.5}
    for (title, limit), seconds in zip(titles.items(), others, strict=True):
        result = f"{seconds:.2f} s; {seconds / bare:.0f}x a bare Python's start"
        yield title, result, f"{limit} s", seconds <= limit


def _seconds(step):
    began = time.perf_counter()
    step()
    return time.perf_counter() - began
