"""Plays the pods of simulated nodes: reports them running, and ends those that are deleted."""

from collections.abc import Container
from typing import Any

from scalebridge.backend import Kubernetes
from scalebridge_simulated.store import STRATEGIC_MERGE, timestamp, tolerate

_CONDITIONS = ("Initialized", "ContainersReady", "Ready")


def tend_pods(kubernetes: Kubernetes, nodes: Container[str], now: float) -> None:
    for pod in kubernetes.list("/api/v1/pods", {"fieldSelector": "spec.nodeName!="}):
        if pod["spec"]["nodeName"] not in nodes:
            continue
        metadata = pod["metadata"]
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        # With its UID, so that a new pod of the same name on a real node is left alone.
        this_one = {"uid": metadata["uid"]}
        with tolerate(404), tolerate(409):
            if metadata.get("deletionGracePeriodSeconds"):
                options = {"gracePeriodSeconds": 0, "preconditions": this_one}
                kubernetes.request("DELETE", path, body=options)
            elif pod["status"].get("phase") == "Pending":
                body = {"metadata": this_one, "status": _running(pod["spec"], timestamp(now))}
                kubernetes.request(
                    "PATCH", f"{path}/status", body=body, content_type=STRATEGIC_MERGE
                )


def _running(spec: dict[str, Any], since: str) -> dict[str, Any]:
    running = {"ready": True, "started": True, "state": {"running": {"startedAt": since}}}
    return {
        "phase": "Running",
        "startTime": since,
        "conditions": [
            {"type": name, "status": "True", "lastTransitionTime": since} for name in _CONDITIONS
        ],
        "containerStatuses": [
            {"name": container["name"], "image": container["image"], **running}
            for container in spec["containers"]
        ],
    }
