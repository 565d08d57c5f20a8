"""The token endpoints: Microsoft Entra ID, and the one that serves managed identities."""

import base64
import secrets
import time
from urllib.parse import parse_qsl

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding

from tests.azure.standin.web import Response, Server

TENANT = "11111111-1111-4111-8111-111111111111"
CLIENT = "22222222-2222-4222-8222-222222222222"
SECRET = "dummy-client-secret-for-tests"
FEDERATED_TOKEN = "dummy.service-account.token"


class Entra(Server):
    def __init__(self, certificate=None, url=None):
        super().__init__(certificate, url)
        self.tokens = {}  # to the audience each was issued for
        self.public_key = None

    def handle(self, request):
        base = f"{self.url}/{TENANT}"
        if request.matches("GET", f"^/{TENANT}/v2.0/.well-known/openid-configuration$"):
            endpoints = {
                "issuer": f"{base}/v2.0",
                "authorization_endpoint": f"{base}/oauth2/v2.0/authorize",
                "token_endpoint": f"{base}/oauth2/v2.0/token",
            }
            return Response(200, endpoints)
        if request.matches("POST", f"^/{TENANT}/oauth2/v2.0/token$"):
            form = dict(parse_qsl(request.content.decode()))
            if form["grant_type"] == "client_credentials" and self._proves(form):
                return self._issue(form["scope"].removesuffix("/.default"))
            # It echoes the secret, as a careless proxy might.
            reason = f"AADSTS7000215: Invalid client secret {form.get('client_secret')}"
            return Response(401, {"error": "invalid_client", "error_description": reason})
        if request.matches("GET", "^/metadata/identity/oauth2/token$"):
            assert request.headers["Metadata"] == "true"
            return self._issue(request.query["resource"])
        return Response(400, {"error": "invalid_tenant", "error_description": "AADSTS90002"})

    def _proves(self, form):
        assertion = form.get("client_assertion", "")
        known = form.get("client_secret") == SECRET or assertion == FEDERATED_TOKEN
        return form["client_id"] == CLIENT and (known or self._signed(assertion))

    def _signed(self, assertion):
        if not (assertion and self.public_key):
            return False
        signed, _, signature = assertion.rpartition(".")
        try:
            raw = base64.urlsafe_b64decode(signature + "==")
            self.public_key.verify(raw, signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        except InvalidSignature:
            return False
        return True

    def _issue(self, audience):
        token = f"dummy-access-{secrets.token_hex(8)}"
        self.tokens[token] = audience
        lifetime = {"expires_in": 3599, "expires_on": int(time.time()) + 3599}
        return Response(200, {"token_type": "Bearer", "access_token": token, **lifetime})
