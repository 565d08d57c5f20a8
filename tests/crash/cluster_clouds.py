"""The clouds that live on the API server: CoreWeave, Cluster API, and the simulated one."""

import json
import re
import threading

from scalebridge.backend import KubernetesError
from tests.clusterapi.link import RESIZE, step_of
from tests.clusterapi.standin import Machines
from tests.coreweave.cks import POOLS, Pool, install_crd, provider_id
from tests.crash.api_proxy import ApiProxy
from tests.crash.clouds import MOST, Cloud
from tests.crash.group import Group
from tests.support.cluster import NODES
from tests.support.service import group as group_settings
from tests.support.service import simulated
from tests.support.waiting import eventually


class ClusterCloud(Cloud):
    needs_cluster = True
    read_lag = 0

    def __init__(self, directory, cluster):
        super().__init__()
        self.cluster = cluster
        proxy = self.enter_context(ApiProxy(cluster.kubeconfig, directory, self._serve))
        self.config = {"kubernetes": cluster.settings | {"kubeconfig": str(proxy.kubeconfig)}}


class ControlledGroup(Group):
    """Its controller acts at once. Growth that overtook it would keep a removed node."""

    def __init__(self, group_id, size, settle):
        super().__init__(group_id, size)
        self._settle, self._controller = settle, threading.Lock()

    def write(self, carry_out):
        def settled():
            with self._controller:
                reply = carry_out()
                self._settle()
                return reply

        return super().write(settled)


class CoreWeave(ClusterCloud):
    name = "coreweave"

    def __init__(self, directory, cluster):
        super().__init__(directory, cluster)
        install_crd(cluster.api)
        self.callback(self._delete_pools)

    def backends(self):
        return [{"type": "coreweave"}]

    def add_group(self, name, size, unfilled=0, most=MOST):
        pool = Pool(self.cluster, name, size, targetNodes=size + unfilled, maxNodes=most)
        pool.stock = size if unfilled else None
        if unfilled:
            pool.reconcile()
        self.groups[name] = CoreWeaveGroup(pool, size)
        return self.groups[name]

    def _delete_pools(self):
        for group in self.groups.values():
            group.pool.delete()

    def _serve(self, method, path, body, carry_out):
        if not (group := self.groups.get(path.removeprefix(f"{POOLS}/"))):
            return carry_out()
        return group.on_read(carry_out) if method == "GET" else group.write(carry_out)


class CoreWeaveGroup(ControlledGroup):
    def __init__(self, pool, size):
        super().__init__(pool.name, size, pool.settle)
        self.pool = pool

    def machines(self):
        return set(map(provider_id, self.pool.names()))

    def size(self):
        return self.pool.target()

    def drain(self, machine):
        self.pool.taint(machine.rpartition("/")[2])


class ClusterApi(ClusterCloud):
    """Of a removal's requests, the one that lowers the size counts as the write."""

    name = "clusterapi"

    def backends(self):
        return [next(iter(self.groups.values())).own.settings]

    def add_group(self, name, size, unfilled=0, most=MOST):
        own = Machines(self.cluster.api, name=f"capi-{name}", size=size, bounds=(0, most))
        self.callback(own.delete)
        if unfilled:
            own.stock = size
            own.resize(size + unfilled)
            own.progress()
        self.groups[own.path()] = group = ClusterApiGroup(own, size)
        return group

    def _serve(self, method, path, body, carry_out):
        if not (group := self.groups.get(path)):
            return carry_out()
        if method == "GET":
            return group.on_read(carry_out)
        resizes = step_of(method, path, json.loads(body), self.cluster.api) == RESIZE
        return group.write(carry_out) if resizes else carry_out()


class ClusterApiGroup(ControlledGroup):
    def __init__(self, own, size):
        super().__init__(own.id, size, own.progress)
        self.own = own

    def machines(self):
        return set(self.own.instances())

    def size(self):
        return self.own.replicas()


class Simulated(ClusterCloud):
    """A backend for each group, as `latency` is a setting of the backend."""

    name = "simulated"
    has_one_lock = True

    def backends(self):
        return [group.backend() for group in self.groups.values()]

    def add_group(self, name, size, unfilled=0, most=MOST):
        settings = group_settings(name, max=most, size=size + unfilled)
        settings |= {"stock": size} if unfilled else {}
        self.groups[name] = SimulatedGroup(self.cluster, settings, size)
        return self.groups[name]

    def _serve(self, method, path, body, carry_out):
        patterns = {
            "PUT": r"/configmaps/scalebridge-simulated-(.+)-\w+$",
            "DELETE": r"/nodes/(.+)-\w+$",
        }
        if method in patterns and (match := re.search(patterns[method], path)):
            group = self.groups[match[1]]
            if method == "PUT":
                group.config_map = path
            return group.write(carry_out)
        return carry_out()


class SimulatedGroup(Group):
    def __init__(self, cluster, settings, size):
        super().__init__(settings["name"], size)
        self._api, self._settings = cluster.api, settings | {"labels": {"group": settings["name"]}}
        self.config_map, self._slow_until = None, None

    def backend(self):
        slow = self._slow_until and not self._slow_until.is_set()
        return simulated(self._settings, name=self.id, latency="8s" if slow else 0)

    def hold_reads(self, until):
        """Its reads never leave the process, so only a setting can slow them."""
        self._slow_until = until

    def wait_until_idle(self):
        eventually(lambda: len(self._nodes()) == self.first_size and not self._stored()[0], 90)

    def machines(self):
        # A machine leaves the ConfigMap only after it has its Node.
        booting, _ = self._stored()
        return {f"simulated://{self.id}/{name}" for name in booting | self._nodes()}

    def size(self):
        return len(self.machines()) + self._stored()[1]

    def _nodes(self):
        nodes = self._api.list(NODES, {"labelSelector": f"group={self.id}"})
        return {node["metadata"]["name"] for node in nodes}

    def _stored(self):
        """The machines that are booting, and the unfilled capacity."""
        if not self.config_map:
            return set(), 0
        try:
            data = self._api.request("GET", self.config_map)["data"]
        except KubernetesError as error:
            if error.status != 404:
                raise
            return set(), 0
        return set(json.loads(data["booting"])), int(data["unfilled"])
