"""Hetzner's stand-in in real time, with each request routed to its `Group`."""

import json
import threading
import time
from concurrent.futures import Future
from functools import partial
from unittest.mock import patch
from urllib.parse import parse_qs, urlsplit

from scalebridge.backend import Clock
from tests.crash.clouds import MOST, Cloud
from tests.crash.group import Dropped, Group
from tests.crash.lag import Lag
from tests.hetzner import cloud as project
from tests.hetzner import wire
from tests.support.network import NoReply
from tests.support.rig import ticking

# An order is one request for each server. Those that come within this time share one fate.
_TOGETHER = 2


class Hetzner(Cloud):
    name = "hetzner"

    def __init__(self, directory=None, cluster=None):
        super().__init__()
        self.project, self._settings = project.Cloud(Clock()), []
        self.lag = Lag(self.project.lock)
        self._endpoint = self.enter_context(wire.serving(self._serve))
        self.enter_context(ticking(self.project.step, None, {}, {}))

    def backends(self):
        # Requests that are held must leave room for the other groups'.
        limits = {"parallel_writes": 50, "writes_per_second": 50}
        return [wire.entry(*self._settings, type="hetzner", endpoint=self._endpoint, **limits)]

    def add_group(self, name, size, unfilled=0, most=MOST):
        assert not unfilled, "a cloud without groups has nothing on order"
        with self.project.lock:
            self.project.add(name, size)
            self._settings.append(wire.group(name, max=most))
            self.groups[name] = HetznerGroup(self, name, size)
        return self.groups[name]

    def _serve(self, method, url, authorization, content):
        answer = partial(self.project.answer, method, url, authorization, content)
        kind, parts = project.kind_of(method, url), urlsplit(url)
        try:
            if kind == project.CREATE:
                return self.groups[json.loads(content)["labels"][project.GROUP]].create(answer)
            if kind == project.DELETE:
                server = self.project.servers.get(int(parts.path.rpartition("/")[2]))
                group = server and self.groups[server["labels"][project.GROUP]]
                return group.write(answer) if group else answer()
            selector = parse_qs(parts.query).get("label_selector", [""])[0]
            group = self.groups.get(selector.rpartition("=")[2])
            return self.route(group, False, partial(self._as_reads_show_it, answer))
        except Dropped:
            raise NoReply("reset") from None

    def _as_reads_show_it(self, answer):
        shown = {each["id"]: each for group in self.groups.values() for each in group.shown()}
        with patch.object(self.project, "servers", shown):
            return answer()


class HetznerGroup(Group):
    def __init__(self, cloud, name, size):
        super().__init__(name, size)
        self._cloud, self._project = cloud, cloud.project
        self._lock, self._creates, self.stale = threading.Lock(), {}, None

    def create(self, carry_out):
        with self._lock:
            self._creates[reply := Future()], is_first = carry_out, not self._creates
        if is_first:
            time.sleep(_TOGETHER)
            with self._lock:
                creates, self._creates = self._creates, {}
            try:
                answers = self.write(lambda: [each() for each in creates.values()])
            except Dropped:
                answers = [None] * len(creates)
            for each, answer in zip(creates, answers, strict=True):
                each.set_result(answer)
        if reply.result() is None:
            raise Dropped
        return reply.result()

    def shown(self):
        return self.stale or self._project.members(self.id)

    def machines(self):
        with self._project.lock:
            return set(self._project.live(self.id))

    def size(self):
        return len(self.machines())

    def lag(self, seconds):
        with self._project.lock:
            self._cloud.lag.begin(seconds, self, stale=self._project.members(self.id))
