"""The processes under measurement. Their CPU time and memory are read from Linux's /proc."""

import os
import re
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace

import grpc

from scalebridge.rpc.generated import externalgrpc_pb2 as pb
from tests.bench.loop import Caller, loop_over
from tests.bench.world import Worlds
from tests.support.client import Client
from tests.support.process import Process
from tests.support.service import Service
from tests.support.waiting import free_port


def cpu_seconds(process):
    fields = Path(f"/proc/{process.popen.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def mebibytes(process, field):
    status = Path(f"/proc/{process.popen.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) / 1024


@contextmanager
def empty_handler():
    address = f"127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "tests.bench.empty", address]
        process = Process(command, Path(directory) / "empty.log").start()
        try:
            grpc.channel_ready_future(Client(address).channel).result(60)
            yield SimpleNamespace(process=process, caller=Caller(address))
        finally:
            process.kill()


@contextmanager
def scalebridge(nodes, world_options=None, **config):
    """The real service with Azure, the journal, the node watch, policies and metrics, settled."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        worlds = stack.enter_context(Worlds(ctx=get_context("spawn")))
        world = worlds.World(directory, nodes, **world_options or {})
        service = Service(directory, world.config() | config)
        stack.callback(service.kill)
        calls = loop_over(world.nodes())
        ours = SimpleNamespace(world=world, process=service, calls=calls, nodes=nodes)
        _start(ours)
        yield ours
        assert not service.events(level="error"), service.tail()
        assert service.metric("scalebridge_journal_up") == 1, "this ran without the journal"


def restart(ours):
    ours.process.kill()
    _start(ours)


def _start(ours):
    ours.process.start()
    # It labels nodes and saves templates once, when an autoscaler first calls.
    seen = None
    while (now := _progress(ours.world)) != seen or not now[0]:
        seen = now
        ours.process.client.call("Refresh")
        time.sleep(6)
    ours.caller = Caller(ours.process.address)
    _check_answers(ours.caller, ours.calls, ours.nodes)


def _progress(world):
    counts = world.counts()
    return counts["cluster writes"], counts["node lists"]


def _check_answers(caller, calls, nodes):
    """A quick wrong answer must not count."""
    replies = (caller.send(call) for call in calls if call.method == "NodeGroupForNode")
    found = sum(bool(pb.NodeGroupForNodeResponse.FromString(each).nodeGroup.id) for each in replies)
    assert found == nodes, f"{found} of {nodes} nodes have a group"
    options = pb.NodeGroupAutoscalingOptionsResponse.FromString(caller.send(calls[3]))
    assert options.nodeGroupAutoscalingOptions.scaleDownUnneededDuration.seconds == 300
