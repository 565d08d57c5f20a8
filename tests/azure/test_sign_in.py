from datetime import datetime

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import pkcs12

from scalebridge.backend import Context, SettingsError, Unavailable
from tests.azure.calls import grow, later, listing, polled
from tests.azure.standin.entra import CLIENT, FEDERATED_TOKEN, SECRET, TENANT, Entra
from tests.azure.standin.web import error

APP = {"tenant_id": TENANT, "client_id": CLIENT}


@pytest.fixture(scope="module")
def key_and_certificate():
    key = rsa.generate_private_key(65537, 2048)
    name = x509.Name.from_rfc4514_string("CN=test")
    validity = datetime(2020, 1, 1), datetime(2099, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *validity)
    return key, builder.sign(key, hashes.SHA256())


def test_one_token_serves_every_request_and_start_up_asks_for_none(azure, backend):
    assert not azure.entra.requests + azure.requests
    for number in range(9):
        azure.add_set(f"pool{number}")
    assert len(listing(backend)) == 9
    grow(backend, 1, "pool0")
    assert list(azure.entra.tokens.values()) == [azure.url]


def test_a_custom_cloud_may_want_another_audience(azure, connect):
    azure.add_set()
    azure.audience = "https://management.stack.test/1234"
    cloud = azure.settings()["cloud"] | {"token_audience": azure.audience}
    assert polled(connect(cloud=cloud)).target == 0


def test_a_token_that_is_refused_is_replaced(azure, backend):
    azure.add_set()
    polled(backend)
    azure.entra.tokens.clear()
    with pytest.raises(Unavailable, match="InvalidAuthenticationToken"):
        backend.list_groups()
    assert polled(backend).target == 0


def test_a_wrong_secret_is_explained_but_not_shown_or_hammered(azure, connect, clock):
    hidden = []
    context = Context(clock=clock, hide=hidden.append)
    backend = connect(context, auth=APP | {"client_secret": "the-wrong-secret"})
    for _ in range(3):
        with pytest.raises(Unavailable, match=r"by client_secret.*AADSTS7000215") as caught:
            backend.list_groups()
        assert "the-wrong-secret" not in str(caught.value)
    assert (len(azure.entra.seen("POST")), azure.requests) == (1, [])
    assert hidden == ["the-wrong-secret"]


def test_an_outage_of_sign_in_passes(azure, backend):
    azure.add_set()
    azure.entra.fail("POST", "token", error(503, "temporarily_unavailable"))
    with pytest.raises(Unavailable, match="cannot sign in"):
        backend.list_groups()
    assert later(backend, 5).target == 0


def test_an_untrusted_authority_never_gets_the_secret(azure, connect, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    backend = connect(cloud=azure.settings()["cloud"] | {"ca_file": tmp_path / "other.pem"})
    with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        backend.list_groups()
    assert not azure.entra.requests


@pytest.mark.parametrize("form", ["pem", "pkcs12"])
def test_a_certificate(azure, connect, tmp_path, key_and_certificate, form, monkeypatch):
    key, certificate = key_and_certificate
    azure.add_set()
    azure.entra.public_key = key.public_key()
    path, lock = tmp_path / "identity", serialization.BestAvailableEncryption(b"open sesame")
    if form == "pem":
        pem = serialization.Encoding.PEM
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, lock)
        path.write_bytes(private + certificate.public_bytes(pem))
    else:
        path.write_bytes(pkcs12.serialize_key_and_certificates(b"", key, certificate, None, lock))
    auth = APP | {"certificate_file": path}
    with pytest.raises(SettingsError, match=f"by certificate with {path}"):
        connect(auth=auth)
    assert polled(connect(auth=auth | {"certificate_password": "open sesame"})).target == 0

    monkeypatch.setenv("ARM_CLIENT_CERT_PATH", str(path))
    monkeypatch.setenv("ARM_CLIENT_CERT_PASSWORD", "open sesame")
    assert polled(connect(auth=APP)).target == 0


def webhook(monkeypatch, tmp_path):
    """Sets what the workload identity webhook puts in a pod."""
    (tmp_path / "token").write_text(FEDERATED_TOKEN)
    monkeypatch.setenv("AZURE_TENANT_ID", TENANT)
    monkeypatch.setenv("AZURE_CLIENT_ID", CLIENT)
    monkeypatch.setenv("AZURE_AUTHORITY_HOST", "https://127.0.0.1:1")
    monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(tmp_path / "token"))


def test_workload_identity_is_used_only_when_chosen(azure, connect, monkeypatch, tmp_path):
    azure.add_set()
    webhook(monkeypatch, tmp_path)
    with pytest.raises(SettingsError, match="no credential is configured"):
        connect(auth=None)
    assert polled(connect(auth={"method": "workload_identity"})).target == 0
    monkeypatch.setenv("ARM_USE_WORKLOAD_IDENTITY_EXTENSION", "true")
    assert polled(connect(auth=None)).target == 0


@pytest.mark.parametrize(
    ("identity", "parameter"),
    [("", None), (CLIENT, "client_id"), ("/subscriptions/s/identities/i", "msi_res_id")],
)
def test_managed_identity(azure, connect, monkeypatch, tmp_path, identity, parameter):
    azure.add_set()
    endpoint = Entra()
    endpoint.tokens = azure.entra.tokens
    # The SDK's own override of the metadata address.
    monkeypatch.setenv("AZURE_POD_IDENTITY_AUTHORITY_HOST", endpoint.url)
    webhook(monkeypatch, tmp_path)  # which must not change the choice
    monkeypatch.setenv("ARM_USE_MANAGED_IDENTITY_EXTENSION", "1")
    monkeypatch.setenv("ARM_USER_ASSIGNED_IDENTITY_ID", identity)
    assert polled(connect(auth=None)).target == 0
    endpoint.close()
    (request,) = endpoint.requests
    chosen = {key: request.query[key] for key in request.query.keys() - {"api-version", "resource"}}
    assert (chosen, azure.entra.requests) == ({parameter: identity} if identity else {}, [])


@pytest.mark.parametrize(
    ("auth", "key", "words"),
    [
        ({"client_secret": SECRET, "client_id": CLIENT}, "auth.tenant_id", "is required"),
        (APP | {"method": "client_secret"}, "auth.client_secret", "is required"),
        (APP | {"client_secret": SECRET, "tenant_id": "a b"}, "auth", "tenant"),
        (APP | {"client_secret": SECRET, "method": "managed_identity"}, "auth", "keep one"),
        (APP | {"certificate_file": "absent.pfx"}, "auth.certificate_file", "absent.pfx"),
        (APP | {"federated_token_file": "absent"}, "auth.federated_token_file", "absent"),
    ],
)
def test_an_incomplete_credential_stops_start_up(connect, auth, key, words):
    with pytest.raises(SettingsError, match=words) as caught:
        connect(auth=auth)
    assert caught.value.key == key
