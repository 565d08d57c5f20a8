"""`check-config` and `config-schema`."""

import json
import subprocess

import jsonschema
import pytest
import yaml

from tests.azure.standin.arm import Azure
from tests.support.certificates import Pki
from tests.support.chart import CHART
from tests.support.service import SCALEBRIDGE, group, simulated

IN_POD = {"kubernetes": {"in_cluster": True}}
MISSING_TLS = {"tls": {"cert": "a.crt", "key": "a.key", "client_ca": "ca.crt"}}
GOOD = """
poll_interval: "${POLL}"
insecure: "false"
tls:
backends:
  - type: simulated
    groups:
      - {name: 7, max: "3", boot: 0, labels: {cuda: 12.10, empty: }, resources: {cpu: 0.5}}
  - {type: azure, cloud: AzureChinaCloud, pricing: false, auth: {method: workload_identity}}
  - {type: mycloud, anything: 1}
policies:
  - {match: "*", max: "${MAX}", devices: {}, warmup: {settle: 1m30s}}
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    def run(*backends, flags=(), **config):
        config["backends"] = list(backends) or [simulated(group())]
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        command = [*SCALEBRIDGE, "check-config", *flags, "config.yaml"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        return result.returncode, result.stdout + result.stderr

    return run


@pytest.fixture(scope="module")
def schema():
    schema = json.loads(subprocess.check_output([*SCALEBRIDGE, "config-schema"]))
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_a_good_file_passes_and_no_cloud_is_called(check, clock, tmp_path):
    pki = Pki()
    pki.authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    azure = Azure(clock, pki.server, tmp_path / "ca.pem")
    try:
        backend = {"type": "azure", **azure.settings()}
        result = check(backend, flags=["--config"], tls=pki.write_server(tmp_path))
        assert (result, azure.requests) == ((0, "config.yaml is valid.\n"), [])
    finally:
        azure.close()


def test_the_files_it_names_are_checked_unless_it_is_for_another_machine(check):
    status, output = check(**MISSING_TLS)
    assert (status, "tls.cert: cannot read" in output) == (2, True)
    for status, output in (
        check(**MISSING_TLS, **IN_POD),
        check(flags=["--file-only"], **MISSING_TLS),
    ):
        assert (status, "were not checked" in output) == (0, True)


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        (simulated(group(maxx=1)), "did you mean 'max'?"),
        ({"type": "azure", "discovery": ["tag:a=b"]}, "does not start with 'label:'"),
        ({"type": "azure", "nodes": ["0:1:a"], "cloud": "Azure"}, "is not AzurePublicCloud"),
        ({"type": "azure", "nodes": ["0:1:a"], "vm_type": "standard"}, "availability sets"),
        ({"type": "aws", "nodes": ["5:1:a"]}, "backends[0].nodes[0]"),
        ({"type": "aws", "nodes": ["0:1:a"], "region": "US East"}, "is not a region"),
        ({"type": "gce", "discovery": ["mig:namePrefix=a,max=1"]}, "needs the project"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_backends_own_faults_are_found_far_from_its_pod(check, backend, message):
    status, output = check(backend, **IN_POD)
    assert (status, message in output) == (2, True), output


def test_an_unset_variable_is_a_fault_here_and_elsewhere_only_if_its_value_matters(check):
    secret = simulated(group(image="${SCALEBRIDGE_UNSET}"))
    assert check(secret, **IN_POD)[0] == 0
    for status, output in (check(secret), check(poll_interval="${SCALEBRIDGE_UNSET}", **IN_POD)):
        assert (status, "SCALEBRIDGE_UNSET is not set" in output) == (2, True)


def test_the_charts_values_can_be_checked(tmp_path):
    (tmp_path / "values.yaml").write_text("replicas: 1\nconfig:\n  backends:\n  - type: azrue\n")
    command = [*SCALEBRIDGE, "check-config", tmp_path / "values.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "values.yaml:4: backends[0].type: no backend 'azrue'" in result.stderr
    assert subprocess.run([*command[:-1], CHART / "values.yaml"]).returncode == 0


def test_the_schema_takes_a_file_as_people_type_it(schema):
    assert [error.message for error in schema.iter_errors(yaml.safe_load(GOOD))] == []


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("poll_interval", "pollInterval"),
        ('max: "3"', "max: many"),
        ('max: "3"', "max: -1"),
        ("boot: 0", "boot: 90"),
        ("1m30s", "soon"),
        ("name: 7, ", ""),
        ("workload_identity", "password"),
        ("pricing: false", "pricing: {url: a}"),
        ("cloud:", "region:"),
    ],
)
def test_the_schema_finds_a_mistake(schema, right, wrong):
    assert not schema.is_valid(yaml.safe_load(GOOD.replace(right, wrong)))
