"""Configuration and certificate files. Nothing here makes a backend, so no cloud is called."""

import json
import ssl
from pathlib import Path

import pytest
import yaml
from hypothesis import strategies as st

from scalebridge.backend import SettingsError
from scalebridge.backend.loading import CannotStart, load_backend
from scalebridge.cli.config import ConfigFile
from scalebridge.cli.document import ConfigError
from scalebridge.rpc.tls import Certificates, TlsSettings
from tests.support.certificates import Pki
from tests.support.service import group, simulated
from tests.survival.fuzzing import bounded, damaged, fuzz, reshaped

ENDPOINT = "https://127.0.0.1:1"
BACKENDS = {
    "simulated": simulated(
        group(labels={"a": "b"}, taints=["a=b:NoSchedule"], boot="2s", stock=3, hourly_price=2.5),
        latency="1s",
        prefix="lab-",
    ),
    "azure": {
        "subscription_id": "s",
        "resource_group": "rg",
        "discovery": ["label:a=b,min=0,max=3"],
        "nodes": ["0:5:gpu"],
        "auth": {"tenant_id": "t", "client_id": "c", "client_secret": "dummy-secret"},
        "cloud": {"arm_endpoint": ENDPOINT, "authority_host": ENDPOINT, "ca_file": "ca.pem"},
        "pricing": {"endpoint": ENDPOINT},
        "vm_list_ttl": "1m",
    },
    "aws": {
        "region": "us-east-1",
        "endpoint_url": ENDPOINT,
        "discovery": ["asg:tag=a,b=c"],
        "nodes": ["0:5:gpu"],
        "auth": {"access_key_id": "dummy", "secret_access_key": "dummy-secret"},
    },
    "gce": {
        "project": "p",
        "zones": ["us-east1-b"],
        "discovery": ["mig:namePrefix=a,max=3"],
        "nodes": ["0:5:gpu"],
        "auth": {"credentials_file": "~/dummy.json"},
        "endpoint_url": ENDPOINT,
    },
    "coreweave": {"nodes": ["0:5:gpu"], "match_labels": {"a": "b"}, "keep_queued": False},
}
CORE = {
    "listen": "0.0.0.0:1",
    "tls": {"cert": "a", "key": "b", "client_ca": "c"},
    "kubernetes": {"kubeconfig": "k", "namespace": "n"},
    "gpu_label": "example.com/gpu",
    "poll_interval": "30s",
    "pod_prices": {"cpu": 0.1, "devices": {"a.b/c": 1}},
    "backends": [simulated(group())],
    "policies": [
        {
            "match": "a*",
            "max": 3,
            "warmup": {"settle": "1s", "timeout": "10m"},
            "balance": "b",
            "resources": {"memory": "1Gi"},
            "devices": {"a.b/c": 1},
            "options": {"scale_down_unneeded_time": "2m"},
        },
        {"match": "b", "dra": {"driver": "gpu.example.com"}},
    ],
}
FILES = {"core": CORE} | {k: {"backends": [{"type": k, **v}]} for k, v in BACKENDS.items()}
WITH_ANCHORS = """\
backends:
  - type: simulated
    groups:
      - &a {name: a, max: 3, resources: {cpu: !!str 8, memory: "1Gi"}}
      - <<: [*a]
        name: >-
          b
        labels: {a: b}
policies: [{match: "$${a}"}]
"""


@pytest.fixture
def load(tmp_path):
    path = tmp_path / "config.yaml"
    for name in BACKENDS:
        load_backend(name)  # importing an SDK is no part of a parse

    def load(content):
        """Whether the file is accepted."""
        is_text = isinstance(content, str)
        path.write_bytes(content.encode(errors="surrogatepass") if is_text else content)
        try:
            file = ConfigFile(path)
        except ConfigError as error:
            lines = error.message.split("\n")
        else:
            assert not [each.kind for each in file.backends if isinstance(each.kind, CannotStart)]
            return True
        assert all(line.startswith(str(path)) and line.isprintable() for line in lines), lines
        return False

    return load


@pytest.mark.parametrize("name", FILES)
def test_a_configuration_with_one_part_wrong(load, name):
    assert load(json.dumps(FILES[name]))
    fuzz(load, reshaped(FILES[name]).map(json.dumps), examples=15)


def test_a_configuration_with_damaged_text_or_bytes(load):
    texts = [WITH_ANCHORS, *map(yaml.safe_dump, FILES.values())]
    assert load(WITH_ANCHORS)
    encoded = [WITH_ANCHORS.encode(encoding) for encoding in ("utf-8", "utf-16")]
    fuzz(load, damaged(*texts) | damaged(*encoded) | st.binary())


def test_long_lists_in_a_configuration_do_not_hang(load):
    merges = ",".join(f"{{{number:x}}}" for number in range(60_000))
    pools = ",".join(f"0:1:{number:x}" for number in range(40_000))
    with bounded():
        assert not load(f"<<: [{merges}]")
    with bounded():
        assert load(f"backends: [{{type: coreweave, nodes: [{pools}]}}]")
    with bounded():
        assert load(f"backends: [{'{type: coreweave},' * 2000}]")


@pytest.mark.parametrize("key", ["cert", "client_ca"])
def test_a_damaged_certificate_is_refused_or_served(tmp_path, key):
    tls = Pki().write_server(tmp_path)
    path = Path(tls[key])
    intact = ssl.PEM_cert_to_DER_cert(path.read_text())

    def check(place, byte):
        content = bytearray(intact)
        content[place % len(content)] = byte
        path.write_text(ssl.DER_cert_to_PEM_cert(content))
        try:
            Certificates(TlsSettings(**tls))
        except SettingsError as error:
            refusal = str(error)
        else:
            return
        assert str(path) in refusal

    version, curve = intact.index(b"\xa0\x03\x02\x01") + 4, intact.index(b"\x3d\x03\x01\x07")
    for place in (version, curve, curve + 20):
        check(place, 9)
    fuzz(check, st.integers(0, 999), st.integers(0, 255), examples=30)
