"""The check of the stand-in's traffic must itself be able to fail."""

import pytest
import requests

from tests.gce.discovery import Violation, check_request

GROUP = "/compute/v1/projects/test-project/zones/us-central1-a/instanceGroupManagers/pool-a"


@pytest.mark.parametrize(
    ("verb", "path", "query", "body", "words"),
    [
        ("GET", "/listManagedInstances", {}, None, "no method"),
        ("GET", "", {"requestId": "1"}, None, "no parameter"),
        ("POST", "/resize", {}, None, "needs"),
        ("POST", "/listManagedInstances", {"maxResults": "all"}, None, "does not match"),
        ("POST", "/listManagedInstances", {}, {}, "no body"),
        ("POST", "/deleteInstances", {}, {"names": []}, "no field"),
        ("POST", "/deleteInstances", {}, {"instances": [1]}, "not of type"),
        ("POST", "/createInstances", {}, {"instances": [{"status": "NEW"}]}, "not one of"),
    ],
)
def test_a_wrong_request_is_caught(verb, path, query, body, words):
    with pytest.raises(Violation, match=words):
        check_request(verb, GROUP + path, query, body)


def test_a_wrong_reply_is_caught(cloud):
    cloud.add_mig().extra["id"] = 7
    with requests.Session() as session:
        session.trust_env = False
        session.headers["Authorization"] = f"Bearer {cloud.tokens.issue()['access_token']}"
        session.get(cloud.url + GROUP, timeout=20)
    assert "7 is not of type string" in cloud.violations.pop()
