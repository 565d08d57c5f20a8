"""The kinds that the stand-in uses, for the API server in memory and for a real one."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import yaml

from scalebridge.backend import KubernetesError
from scalebridge_simulated.store import tolerate
from tests.support.waiting import eventually

INFRASTRUCTURE = "infrastructure.cluster.x-k8s.io"
TEMPLATE, POOL_TEMPLATE = "TestMachineTemplate", "DockerMachinePool"
# A folder with the vendors' own CRDs, to use instead of the minimal ones.
REAL_CRDS = os.environ.get("SCALEBRIDGE_TEST_MACHINE_CRDS")


class Dialect(NamedTuple):
    group: str
    version: str

    @property
    def openshift(self):
        return self.group == "machine.openshift.io"

    @property
    def kinds(self):
        common = ("Machine", "MachineSet")
        return common if self.openshift else (*common, "MachineDeployment", "MachinePool")


V1BETA2 = Dialect("cluster.x-k8s.io", "v1beta2")
# In a group of its own, as one group cannot serve both versions without a conversion webhook.
V1BETA1 = Dialect("cluster.example.com", "v1beta1")
OPENSHIFT = Dialect("machine.openshift.io", "v1beta1")


def install(api, dialect):
    served = (*dialect, dialect.kinds), (INFRASTRUCTURE, "v1", (TEMPLATE, POOL_TEMPLATE))
    for group, version, kinds in served:
        if hasattr(api, "serve"):
            api.serve(group, version, kinds)
        else:
            _install(api, group, version, kinds)


def _install(api, group, version, kinds):
    def listed():
        with suppress(KubernetesError):
            resources = api.request("GET", f"/apis/{group}/{version}")["resources"]
            return {each["kind"] for each in resources} >= set(kinds)

    if not listed():
        for kind in kinds:
            with tolerate(409):
                path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
                api.request("POST", path, body=_crd(group, version, kind))
        eventually(listed, 60)


def _crd(group, version, kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    if REAL_CRDS and group != INFRASTRUCTURE:
        schema = _real_schema(V1BETA2.group if group == V1BETA1.group else group, version, kind)
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "metadata": {"name": f"{kind.lower()}s.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [served | {"schema": schema}],
        },
    }


def _real_schema(group, version, kind):
    for path in Path(REAL_CRDS).glob("*.yaml"):
        spec = yaml.load(path.read_text(), yaml.CSafeLoader)["spec"]
        if (spec["group"], spec["names"]["kind"]) == (group, kind):
            return next(each["schema"] for each in spec["versions"] if each["name"] == version)
    raise AssertionError(f"{REAL_CRDS} has no CRD for {kind} of {group}")
