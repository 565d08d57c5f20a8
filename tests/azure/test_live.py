"""A smoke test for a real subscription. It buys one VM and deletes it; docs/azure.md says how."""

import os
import time
from pathlib import Path

import pytest
import yaml

from tests.support.client import DELETING, stand_in

CONFIG = os.environ.get("SCALEBRIDGE_TEST_AZURE_CONFIG")
GROUP = os.environ.get("SCALEBRIDGE_TEST_AZURE_GROUP")


def buy_one_vm_and_delete_it(client, group, pause):
    def added():
        return [instance for instance in client.instances(group) if instance.id not in before]

    def wait(check):
        deadline = time.monotonic() + 1200
        while not check():
            assert time.monotonic() < deadline, f"gave up; look at {group} for leftover VMs"
            time.sleep(pause)

    def cleaned_up():
        # Again each time, since a placeholder may turn into a VM while it is being cancelled.
        if extra := [stand_in(i.id) for i in added() if i.status.instanceState != DELETING]:
            client.delete(group, *extra, timeout=60)
        return not added()

    before = {instance.id for instance in client.instances(group)}
    assert set(client.ids(group)) == before, "the scale set must be at rest"
    assert client.template(group).status.allocatable["cpu"].string not in ("", "0")
    client.increase(group, 1, timeout=60)
    try:
        wait(lambda: client.failed(group) or set(client.ids(group)) - before)
        assert not client.failed(group)
        assert [instance.id[:9] for instance in added()] == ["azure:///"]
    finally:
        wait(cleaned_up)
    assert (set(client.ids(group)), client.target(group)) == (before, len(before))


@pytest.mark.skipif(
    not (CONFIG and GROUP),
    reason="set SCALEBRIDGE_TEST_AZURE_CONFIG and SCALEBRIDGE_TEST_AZURE_GROUP; it costs money",
)
@pytest.mark.parametrize("sealed", [None])  # overrides the fixture that hides ARM_* variables
def test_a_real_scale_set(serve, sealed):
    backends = yaml.safe_load(Path(CONFIG).read_bytes())["backends"]
    buy_one_vm_and_delete_it(serve(*backends).client, GROUP, pause=5)


def test_the_smoke_test_itself_against_the_stand_in(azure, running, serve):
    pool = azure.add_set(vms=1)
    service = serve({"type": "azure", **azure.settings()}, poll_interval="500ms")
    buy_one_vm_and_delete_it(service.client, "pool", pause=0.05)
    assert (pool.written, pool.deletions) == ([2], [["1"]])
