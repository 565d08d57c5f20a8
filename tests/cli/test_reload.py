"""The real process, with its configuration file changing under it."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from scalebridge.cli.config import ConfigFile
from scalebridge.cli.reloading import Reloader
from scalebridge.cli.wiring import Assembly
from scalebridge.fleet.observability.secrets import Secrets
from tests.support.service import group, simulated
from tests.support.waiting import eventually

RELOADS = "scalebridge_config_reloads_total"
GOOD = "scalebridge_config_last_reload_successful"


def edit(service, **changes):
    config = yaml.safe_load(service.config_path.read_text()) | changes
    return rewrite(service, yaml.safe_dump(config))


def rewrite(service, text):
    before = service.metric(RELOADS)
    service.config_path.write_text(text)
    eventually(lambda: service.metric(RELOADS) > before, describe=service.tail)


def test_policies_and_backends_change_while_every_loop_has_the_kept_group(serve):
    service = serve(simulated(group(size=2)), simulated(group("gone"), name="second"))
    client, done = service.client, []
    machines = client.ids("a")

    def loop():
        while not done:
            client.call("Refresh")
            assert "a" in client.groups()
            assert set(machines) <= set(client.ids("a"))

    with ThreadPoolExecutor() as pool:
        looping = pool.submit(loop)
        try:
            edit(
                service,
                policies=[{"match": "a", "max": 4}],
                backends=[
                    simulated(group(size=2), group("b")),
                    simulated(group("c"), name="third"),
                ],
            )
            eventually(lambda: list(client.groups()) == ["a", "b", "c"])
        finally:
            done.append(True)
        looping.result()
    assert client.groups()["a"].maxSize == 4
    client.increase("a", 2)
    assert client.target("a") == 4


def test_a_bad_file_keeps_the_old_configuration_until_it_is_mended(serve):
    service = serve(simulated(group()), policies=[{"match": "a", "max": 4}])
    good = service.config_path.read_text()
    lacks_a_cluster = {"type": "coreweave"}
    for text, cause in (
        (good.replace("max: 4", "mox: 5"), "did you mean 'max'"),
        (yaml.safe_dump({"backends": [simulated(group("b")), lacks_a_cluster]}), "`kubernetes:`"),
    ):
        rewrite(service, text)
        assert cause in service.events("configuration not reloaded")[-1]["reason"]
        assert {k: each.maxSize for k, each in service.client.groups().items()} == {"a": 4}
        assert service.metric(GOOD) == 0
    rewrite(service, good.replace("max: 4", "max: 5"))
    assert (service.client.groups()["a"].maxSize, service.metric(GOOD)) == (5, 1)


def test_keys_that_need_a_restart_say_so_and_the_rest_applies(serve):
    service = serve(simulated(group()))
    edit(service, gpu_label="example.com/gpu", policies=[{"match": "a", "max": 4}])
    eventually(lambda: service.events("a restart is needed to apply gpu_label"))
    assert service.client.call("GPULabel").label == "scalebridge/gpu"
    assert service.client.groups()["a"].maxSize == 4
    assert service.metric("scalebridge_config_restart_needed") == 1


def test_a_journal_that_is_not_open_yet_takes_the_new_folder(serve, tmp_path):
    service, needed = serve(simulated(group())), "scalebridge_config_restart_needed"
    edit(service, state_dir=str(tmp_path / "first"))
    assert ((tmp_path / "first/journal.db").exists(), service.metric(needed)) == (True, 0)
    edit(service, state_dir=str(tmp_path / "second"))
    eventually(lambda: "its open writes stay behind" in service.output())
    assert ((tmp_path / "second").exists(), service.metric(needed)) == (False, 1)


def test_sighup_applies_no_file_that_is_still_being_written(tmp_path):
    path, whole = tmp_path / "scalebridge.yaml", [simulated(group()), simulated(group("b"))]
    path.write_text(yaml.safe_dump({"backends": whole}))
    assembly = Assembly(file := ConfigFile(path, Secrets()), dry_run=True)
    reloader, applied = Reloader(file, assembly), []
    assembly.reconfigure = lambda file: applied.append(len(file.backends))
    reloader.requested = True
    for backends in (whole[:1], whole, whole, whole):
        path.write_text(yaml.safe_dump({"backends": backends}))
        reloader._check(path)
    assert applied == [2]


@pytest.mark.parametrize("deleted", [False, True])
def test_sighup_reloads_and_loses_no_open_write(serve, deleted):
    service = serve(simulated(group(), latency="2s"))
    service.client.increase("a", 2, timeout=1)
    if deleted:
        service.config_path.unlink()
    service.popen.send_signal(signal.SIGHUP)
    eventually(lambda: service.metric(RELOADS, outcome="failed" if deleted else "applied"))
    eventually(lambda: service.events("acknowledged write reached the cloud"))
    assert service.client.target("a") == 2


def test_an_entry_that_only_moves_keeps_its_backend(serve):
    second = simulated(group("b"))
    service = serve(simulated(group()), second)
    edit(service, backends=[second, simulated(group("c"))])
    eventually(lambda: list(service.client.groups()) == ["b", "c"])
    groups = json.loads(service.get("/groups")[1])["groups"]
    assert [each["backend"] for each in groups] == ["simulated-2", "simulated"]


def test_a_reload_frees_a_group_whose_old_backend_hangs(serve):
    service = serve(simulated(group(), failures={"outage": {"after": "1s", "mode": "hang"}}))
    eventually(lambda: service.metric("scalebridge_snapshot_age_seconds") > 1.5)
    service.client.increase("a", 1, timeout=1)
    edit(service, backends=[simulated(group())])
    eventually(lambda: service.events("acknowledged write reached the cloud"))
    assert service.client.target("a") == 1
