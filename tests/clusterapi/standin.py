"""A stand-in for the controllers of Cluster API and of OpenShift, which acts only when told to.

It ranks Machines for deletion as their sources do, under the policy Oldest. Among Machines of
equal rank it takes the worst for us: one that scalebridge has not marked.
"""

import itertools

from scalebridge_simulated.store import tolerate
from tests.clusterapi.crds import INFRASTRUCTURE, POOL_TEMPLATE, TEMPLATE, V1BETA2, install
from tests.clusterapi.memory import merged
from tests.support.cluster import MERGE, NODES, TEST_NODE, readiness, timestamp

DEPLOYMENT, SET, POOL = "MachineDeployment", "MachineSet", "MachinePool"
CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"
NO_STOCK = "InsufficientInstanceCapacity: no capacity in this zone"
# The API server then refuses a field that the schema lacks.
STRICT = {"fieldValidation": "Strict"}


def provider_id(name):
    return f"stand-in:///{name}"


def name_of(item):
    return item["metadata"]["name"]


def condition(kind, status, reason="Test", message=""):
    fields = {"type": kind, "status": status, "reason": reason, "message": message or reason}
    return fields | {"lastTransitionTime": timestamp()}


class Machines:
    """One MachineDeployment, MachineSet or MachinePool, with all that it owns."""

    def __init__(
        self,
        api,
        dialect=V1BETA2,
        kind=None,
        name="a",
        size=0,
        *,
        bounds=(0, 10),
        workload=None,
        namespace=None,
        cluster="shop",
        gpus=0,
        annotations=None,
        template=None,
    ):
        self.api, self.workload, self.dialect = api, workload or api, dialect
        self.kind = kind or (SET if dialect.openshift else DEPLOYMENT)
        self.name, self.cluster, self.namespace = name, cluster, namespace or api.namespace
        self.id = f"{self.kind}/{self.namespace}/{name}"
        self.mark = f"{dialect.group}/delete-machine"
        self.stock = None
        """How many instances the cloud has for it."""
        self.stalled = False
        """Whether its controller makes no Machines, as when a preflight check fails."""
        self.serial, self.set_names = itertools.count(1), []
        install(api, dialect)

        self.node_labels = {"node.cluster.x-k8s.io/pool": name}
        self.labels = {f"{dialect.group}/cluster-name": cluster, "pool": name}
        sizes = {
            f"{dialect.group}/cluster-api-autoscaler-node-group-{which}-size": str(bound)
            for which, bound in zip(("min", "max"), bounds, strict=False)
        }
        if dialect.openshift:
            shape = {"vCPU": "4", "memoryMb": "16384", "GPU": str(gpus)}
            sizes |= {f"machine.openshift.io/{key}": value for key, value in shape.items()}
        else:
            self._create_infrastructure(gpus)
        self.template = merged(self._template(), template or {})
        metadata = {"annotations": sizes | (annotations or {})}
        self.own = self._create(self.kind, name, metadata, self._spec(self.kind, size, self.labels))
        if self.kind == DEPLOYMENT:
            self.roll_out(0)
        self.progress()

    @property
    def settings(self):
        discovery = [f"clusterapi:namespace={self.namespace}"]
        return {"type": "clusterapi", "api_group": self.dialect.group, "discovery": discovery}

    # What a test looks at

    def path(self, kind=None, name=None):
        kind, name = (kind, name) if kind else (self.kind, self.name)
        base = f"/apis/{'/'.join(self.dialect)}/namespaces/{self.namespace}/{kind.lower()}s"
        return f"{base}/{name}" if name else base

    def read(self):
        return self.api.request("GET", self.path())

    def replicas(self):
        return self.read()["spec"]["replicas"]

    def all(self):
        """Oldest first."""
        query = {"labelSelector": f"pool={self.name}"}
        return sorted(self.api.list(self.path("Machine"), query), key=name_of)

    def live(self):
        return [each for each in self.all() if "deletionTimestamp" not in each["metadata"]]

    def names(self):
        return [name_of(each) for each in self.live()]

    def annotations(self):
        found = {name_of(each): each["metadata"].get("annotations") for each in self.live()}
        return {name: each for name, each in found.items() if each}

    def instances(self):
        """UIDs, by provider id."""
        filled = [each for each in self.live() if "providerID" in each["spec"]]
        return {each["spec"]["providerID"]: each["metadata"]["uid"] for each in filled}

    # What others do

    def patch(self, path, body):
        return self.api.request("PATCH", path, body=body, params=STRICT, content_type=MERGE)

    def edit(self, **parts):
        self._edit(self.path(), parts)

    def edit_machine(self, name, **parts):
        self._edit(self.path("Machine", name), parts)

    def annotate(self, name, annotations):
        self.edit_machine(name, metadata={"annotations": annotations})

    def resize(self, replicas):
        self.edit(spec={"replicas": replicas})

    def delete_machine(self, name):
        self.api.request("DELETE", self.path("Machine", name))

    def fail(self, name, message="the instance is gone", reason="InvalidConfiguration"):
        status = {"phase": "Failed", "failureReason": reason, "failureMessage": message}
        if self.dialect.openshift:
            status = {key.replace("failure", "error"): value for key, value in status.items()}
        elif self.dialect == V1BETA2:
            del status["phase"]
            status = {"deprecated": {"v1beta1": status}}
        self.edit_machine(name, status=status)

    def roll_out(self, surge=1):
        """A deployment gets a MachineSet of a new revision."""
        revision = str(len(self.set_names) + 1)
        self.set_names.append(name := f"{self.name}-r{revision}")
        annotations = self.own["metadata"]["annotations"]
        annotations = annotations | {"machinedeployment.clusters.x-k8s.io/revision": revision}
        metadata = {"annotations": annotations, "ownerReferences": _owned_by(self.own)}
        self._create(SET, name, metadata, self._spec(SET, surge, self.labels | {"hash": revision}))

    def scale_set(self, index, replicas):
        self.patch(self.path(SET, self.set_names[index]), {"spec": {"replicas": replicas}})

    def delete(self):
        for kind, name in [(self.kind, self.name), *((SET, name) for name in self.set_names)]:
            with tolerate(404):  # a garbage collector may have been first
                self.api.request("DELETE", self.path(kind, name))
        for name in self.names():
            self.delete_machine(name)
        self.finish_deletions()

    # What the controllers do

    def progress(self):
        self.sync()
        if self.finish_deletions():
            self.sync()
        self.boot()

    def sync(self):
        """Make and delete Machines until there are as many as replicas."""
        own = self.read()
        sets = [self.api.request("GET", self.path(SET, name)) for name in self.set_names]
        active = [each for each in sets if each["spec"]["replicas"]] or sets[-1:]
        if len(active) == 1 and active[0]["spec"]["replicas"] != own["spec"]["replicas"]:
            change = {"spec": {"replicas": own["spec"]["replicas"]}}
            sets[sets.index(active[0])] = self.patch(self.path(SET, name_of(active[0])), change)
        self._count_machines(own)
        for owner in sets or [own]:
            self._sync_machines(owner)
        self._count_machines(own)
        for each in (*sets, own):
            generation = each["metadata"]["generation"]
            if each.get("status", {}).get("observedGeneration") != generation:
                status = {"observedGeneration": generation}
                self._edit(self.path(each["kind"], name_of(each)), {"status": status})

    def boot(self, join=True):
        live = self.live()
        running = sum("providerID" in each["spec"] for each in live)
        for machine in live:
            name = name_of(machine)
            if "providerID" not in machine["spec"] and not _has_failed(machine):
                if self.stock is not None and running >= self.stock:
                    self._refuse(name)
                    continue
                running += 1
                self.edit_machine(name, spec={"providerID": provider_id(name)})
            if join and not (_has_failed(machine) or "nodeRef" in machine.get("status", {})):
                self.join(name)

    def join(self, name, node_id=None):
        self.register(name, provider_id(name) if node_id is None else node_id)
        reference = {"name": name} | ({} if self.dialect == V1BETA2 else {"kind": "Node"})
        status = {"phase": "Running", "nodeRef": reference}
        if not self.dialect.openshift:
            status["conditions"] = [condition("NodeHealthy", "True")]
        self.edit_machine(name, status=status)

    def register(self, name, node_id):
        """A GPU appears only with `install_drivers`."""
        amounts = {"cpu": "4", "memory": "16Gi", "pods": "110"}
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **self.node_labels}
        node = {
            "metadata": {"name": name, "labels": labels, "annotations": TEST_NODE},
            "spec": {"providerID": node_id},
            "status": {"capacity": amounts, "allocatable": amounts},
        }
        node["status"]["conditions"] = [readiness("True")]
        self.workload.request("POST", NODES, body=node)

    def install_drivers(self, name):
        status = {key: {"nvidia.com/gpu": "1"} for key in ("capacity", "allocatable")}
        path = f"{NODES}/{name}/status"
        self.workload.request("PATCH", path, body={"status": status}, content_type=MERGE)

    def finish_deletions(self):
        names = [name_of(each) for each in self.all() if "deletionTimestamp" in each["metadata"]]
        for name in names:
            with tolerate(404):
                self.workload.request("DELETE", f"{NODES}/{name}")
            self.edit_machine(name, metadata={"finalizers": None})
        return names

    def _count_machines(self, own):
        """A controller reports each change in their number."""
        count = len(self.live() if self.dialect.openshift or self.kind == POOL else self.all())
        if own.setdefault("status", {}).get("replicas") != count:
            own["status"]["replicas"] = count
            self.edit(status={"replicas": count})

    def _sync_machines(self, owner):
        counted = [
            each
            for each in (self.live() if self.dialect.openshift else self.all())
            if each["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]
        ]
        excess = len(counted) - owner["spec"]["replicas"]
        for machine in sorted(counted, key=self._rank, reverse=True)[: max(excess, 0)]:
            self.delete_machine(name_of(machine))
        for _ in range(0 if self.stalled else -excess):
            template = owner["spec"]["template"]
            metadata = {"ownerReferences": _owned_by(owner), "finalizers": ["example.com/machine"]}
            name = f"{self.name}-{next(self.serial):04}"
            self._create("Machine", name, metadata | template["metadata"], template["spec"])

    def _rank(self, machine):
        metadata, status = machine["metadata"], machine.get("status", {})
        annotations = metadata.get("annotations", {})
        theirs = not annotations.get(self.mark, "").startswith("scalebridge")
        if self.dialect.openshift:
            older = annotations.get("machine.openshift.io/cluster-api-delete-machine")
            return bool(annotations.get(self.mark) or older or "errorMessage" in status), theirs
        healthy = [(each["type"], each["status"]) for each in status.get("conditions", ())] == [
            ("NodeHealthy", "True")
        ]
        return "deletionTimestamp" in metadata, self.mark in annotations, theirs, not healthy

    def _refuse(self, name):
        if self.dialect.openshift:
            conditions = [condition("MachineCreation", "False", "MachineCreationFailed", NO_STOCK)]
            status = {"providerStatus": {"conditions": conditions}}
        else:
            reason = "InstanceProvisionFailed"
            status = {"conditions": [condition("InfrastructureReady", "False", reason, NO_STOCK)]}
        self.edit_machine(name, status={"phase": "Provisioning", **status})

    # The objects

    def _edit(self, path, parts):
        if status := parts.pop("status", None):
            self.patch(f"{path}/status", {"status": status})
        if parts:
            self.patch(path, parts)

    def _create(self, kind, name, metadata, spec):
        body = {
            "apiVersion": "/".join(self.dialect),
            "kind": kind,
            "metadata": {"name": name, "labels": self.labels, **metadata},
            "spec": spec,
        }
        return self.api.request("POST", self.path(kind), body=body, params=STRICT)

    def _spec(self, kind, replicas, labels):
        spec = {"template": merged(self.template, {"metadata": {"labels": labels}})}
        spec |= {} if self.dialect.openshift else {"clusterName": self.cluster}
        spec |= {} if kind == POOL else {"selector": {"matchLabels": labels}}
        return spec | {"replicas": replicas}

    def _template(self):
        if self.dialect.openshift:
            return {"spec": {"metadata": {"labels": self.node_labels}, "providerSpec": {}}}
        reference = {"kind": self.infrastructure_kind, "name": self.name}
        if self.dialect == V1BETA2:
            reference["apiGroup"] = INFRASTRUCTURE
        else:
            reference["apiVersion"] = f"{INFRASTRUCTURE}/v1"
        spec = {"clusterName": self.cluster, "bootstrap": {"dataSecretName": "join"}}
        spec["infrastructureRef"] = reference
        return {"metadata": {"labels": self.node_labels}, "spec": spec}

    def _create_infrastructure(self, gpus):
        self.infrastructure_kind = kind = POOL_TEMPLATE if self.kind == POOL else TEMPLATE
        path = f"/apis/{INFRASTRUCTURE}/v1/namespaces/{self.namespace}/{kind.lower()}s"
        body = {"apiVersion": f"{INFRASTRUCTURE}/v1", "kind": kind, "metadata": {"name": self.name}}
        self.api.request("POST", path, body=body)
        self.infrastructure = f"{path}/{self.name}"
        status = {"capacity": {"cpu": "4", "memory": "16Gi", "nvidia.com/gpu": str(gpus)}}
        status |= {"infrastructureMachineKind": "TestMachine"} if self.kind == POOL else {}
        self.patch(f"{self.infrastructure}/status", {"status": status})


def _owned_by(owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    return [
        reference | {"name": name_of(owner), "uid": owner["metadata"]["uid"], "controller": True}
    ]


def _has_failed(machine):
    status = machine.get("status", {})
    return status.get("phase") in ("Failed", "Provisioning") or "deprecated" in status
