"""Metrics that are read off the snapshot when they are scraped."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from scalebridge.fleet.directory import Directory
from scalebridge.fleet.holds import Holds
from scalebridge.fleet.poller import Poller
from scalebridge.fleet.view import tally


def gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"scalebridge_{name}", description, labels=labels)


class Gauges(Collector):
    def __init__(self, directory: Directory, pollers: Mapping[str, Poller], holds: Holds) -> None:
        self._holds = holds
        self._directory = directory
        self._pollers = pollers

    def collect(self) -> Iterator[GaugeMetricFamily]:
        up = gauge("backend_up", "1 if the backend's last poll succeeded.", "backend")
        age = gauge("snapshot_age_seconds", "Age of the last good poll.", "backend")
        interval = gauge("poll_interval_seconds", "How often it is polled when idle.", "backend")
        duplicates = gauge("duplicate_groups", "Groups not served as their id is taken.", "backend")
        unreadable = gauge("unreadable_groups", "Groups the last poll failed to read.", "backend")
        for name, poller in self._pollers.items():
            up.add_metric([name], poller.polled_at is not None and not poller.problem())
            age.add_metric([name], poller.age())
            interval.add_metric([name], poller.interval)
            duplicates.add_metric([name], len(poller.duplicates))
            unreadable.add_metric([name], len(poller.unreadable))
        yield from (up, age, interval, duplicates, unreadable)

        target = gauge("group_target_size", "The size reported to the autoscaler.", "group")
        minimum = gauge("group_min_size", "The group's minimum size.", "group")
        maximum = gauge("group_max_size", "The group's maximum size.", "group")
        instances = gauge("group_instances", "Listed instances, by state.", "group", "state")
        writes = gauge("group_open_writes", "Writes the cloud has not finished.", "group")
        read_age = gauge("group_snapshot_age_seconds", "Age of the group's last read.", "group")
        usable = gauge("group_template_usable", "0 if it cannot scale from zero.", "group")
        held = gauge("group_held_nodes", "Nodes kept from the autoscaler as they warm up.", "group")
        for state in self._directory.groups.values():
            view, labels = state.view, [state.id]
            target.add_metric(labels, view.target)
            minimum.add_metric(labels, view.profile.min_size)
            maximum.add_metric(labels, view.profile.max_size)
            writes.add_metric(labels, len(state.writes))
            read_age.add_metric(labels, state.clock.monotonic() - state.read_at.time)
            usable.add_metric(labels, not view.profile.problem)
            held.add_metric(labels, len(self._holds.held(state)))
            for name, count in tally(view.entries(state.roster.node_ids)).items():
                instances.add_metric([state.id, name], count)
        yield from (target, minimum, maximum, instances, writes, read_age, usable, held)
