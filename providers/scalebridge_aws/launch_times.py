"""When each instance started. Auto Scaling does not say, so EC2 is asked once for each."""

import math
from collections.abc import Set

from scalebridge.backend import Clock, Rejected
from scalebridge_aws.api import Api, batches

_PAUSE_WHEN_DENIED = 600.0


class LaunchTimes:
    def __init__(self, api: Api, clock: Clock) -> None:
        self._api = api
        self._clock = clock
        self._times: dict[str, float] = {}
        self._denied_until = -math.inf

    def get(self, instance_id: str) -> float | None:
        return self._times.get(instance_id)

    def update(self, instance_ids: Set[str]) -> None:
        self._times = {key: time for key, time in self._times.items() if key in instance_ids}
        if self._clock.monotonic() < self._denied_until:
            return
        try:
            for batch in batches(sorted(instance_ids - self._times.keys()), 100):
                self._read(batch)
        except Rejected:
            self._denied_until = self._clock.monotonic() + _PAUSE_WHEN_DENIED
            raise

    def _read(self, instance_ids: list[str]) -> None:
        # Unlike InstanceIds, a filter tolerates an instance that EC2 does not list yet.
        filters = [{"Name": "instance-id", "Values": instance_ids}]
        for each in self._api.items("ec2", "DescribeInstances", "Reservations", Filters=filters):
            for instance in each.get("Instances", ()):
                if "InstanceId" in instance and "LaunchTime" in instance:
                    self._times[instance["InstanceId"]] = instance["LaunchTime"].timestamp()
