"""Carries the groups' records to the journal, many in one update, and other replicas' back."""

import math
import threading
from collections.abc import Mapping

import structlog

from scalebridge.fleet.engine.environment import Environment
from scalebridge.fleet.engine.group import ManagedGroup
from scalebridge.fleet.engine.registry import Registry
from scalebridge.fleet.engine.spending import Spending
from scalebridge.fleet.journal.codec import Facts
from scalebridge.fleet.journal.journal import LARGEST_FOR_NEW_WRITES, Journal, Seen
from scalebridge.fleet.journal.store import JournalDown, Outdated
from scalebridge.fleet.model import events
from scalebridge.fleet.model.writes import Phase, Record
from scalebridge.fleet.purchasing.budget import Usage

log = structlog.get_logger()

# How often a shared journal is read: when idle, and while something waits for its news.
_IDLE_LOAD, _BUSY_LOAD = 5.0, 0.5
# An update costs as much for one write as for a hundred, and takes that from a burst's calls.
_GATHER = 0.1
_TRIES = 8
_FULL = f"the journal is at its limit of {LARGEST_FOR_NEW_WRITES:,} bytes; too many writes are open"
_UNCERTAIN_KEPT = 4
# By then every write in the entry of a group that nobody serves has long expired.
_UNSERVED_KEPT_FOR = 3600.0


class Recorder:
    def __init__(self, env: Environment, registry: Registry, spending: Spending) -> None:
        self.problem = ""
        """Why the journal is down, or empty."""

        self.latency = 0.0
        """How long an update has lately taken."""

        self._env = env
        self._registry = registry
        self._spending = spending
        # What this process last stored of its groups, and last found in the journal.
        self._usage_stored: Mapping[str, Usage] | None = None
        self._usage_seen: Mapping[str, Usage] = {}
        self._lock = threading.Lock()
        self._loaded_at = -math.inf
        self._outdated = False
        # Updates that got no answer, by their number. An entry shows whether one took effect.
        self._uncertain: dict[int, dict[ManagedGroup, events.Snapshot]] = {}
        self._running = False
        self._stopped = threading.Event()

    def start(self) -> None:
        self._running = True
        threading.Thread(target=self._run, name="journal", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._env.record_wanted.set()

    def is_current(self) -> bool:
        """Whether it was read a moment ago, so that another replica's silence means something."""
        return not self.problem and self._env.clock.monotonic() < self._loaded_at + 4 * _BUSY_LOAD

    def recall_autoscaler(self) -> None:
        if (journal := self._env.journal) and not self._env.knows_first_hand:
            self._env.autoscaler = journal.facts.autoscaler

    def record(self, group: ManagedGroup) -> None:
        """Return once the group has heard whether its present state was stored."""
        if group.unrecorded:
            with self._lock:
                if group.unrecorded:  # or it went with another group's update meanwhile
                    self._update()

    def record_soon(self) -> None:
        """For a caller, whose deadline leaves no time to wait for a store that hangs."""
        if not self._running:
            self.step()
            self.step()  # a removal that names placeholders too takes two updates

    def step(self) -> None:
        """Read the journal if that is due, and store what has changed."""
        journal = self._env.journal
        if not (journal and journal.is_open):
            return
        with self._lock:
            if self._env.clock.monotonic() >= self._loaded_at + self._pause(journal):
                self._outdated = True
                if self.problem:
                    self._probe(journal)
            self._update()

    def _run(self) -> None:
        while not self._stopped.is_set():
            self._env.record_wanted.clear()
            try:
                self.step()
            except Exception:
                log.exception("internal error while recording")
                self._stopped.wait(1)
            self._env.record_wanted.wait(_BUSY_LOAD)
            if self._env.burst.is_on():
                self._stopped.wait(_GATHER)

    def _pause(self, journal: Journal) -> float:
        if self.problem:
            return _BUSY_LOAD
        if not journal.store.shared:
            return math.inf
        sends = (group.state.send for group in self._registry.owned.values())
        return _BUSY_LOAD if any(send and not send.own for send in sends) else _IDLE_LOAD

    def _probe(self, journal: Journal) -> None:
        """It is up again only once it has taken a save."""
        try:
            journal.open()
        except JournalDown as error:
            self._note_failure(error)
        except Outdated:
            pass
        else:
            self.problem, self._outdated = "", False
            log.info("the journal is up again")
        self._loaded_at = self._env.clock.monotonic()

    def _update(self) -> None:
        journal, failed = self._env.journal, False
        assert journal
        for _ in range(_TRIES):
            if self.problem:
                break
            try:
                self._try_update(journal)
                return
            except Outdated:
                self._env.metrics.journal_updates.labels("conflict").inc()
            except JournalDown as error:
                self._env.metrics.journal_updates.labels("failed").inc()
                if failed:  # one dropped connection must not make the autoscaler back off
                    self._note_failure(error)
                failed = True
            self._outdated = True
        reason = self.problem or "other replicas keep changing it"
        for group in self._groups():
            if group.unrecorded and group.unrecorded.is_awaited:
                group.apply(events.NotRecorded(f"the journal cannot be updated: {reason}"))

    def _try_update(self, journal: Journal) -> None:
        if self._outdated:
            journal.load()
            self._outdated, self._loaded_at = False, self._env.clock.monotonic()
        groups, snapshots, records = self._groups(), {}, {}
        behind = [each for each in groups if journal.entries.get(each.id) is not each.entry]
        for group in behind:
            self._catch_up(group, journal.entries.get(group.id), journal.writer)
        if behind or journal.facts.usage != self._usage_seen:
            self._usage_seen = journal.facts.usage
            self._spending.refuse_overtaken()
        for group in groups:
            seen = group.entry
            snapshot = group.unrecorded
            if (snapshot or (seen is None and group.served)) and group.may_act():
                if snapshot and seen and not snapshot.differs:
                    group.apply(events.Recorded(snapshot))
                    continue
                snapshots[group] = snapshot = snapshot or events.Snapshot(Record())
                records[group.id] = group.backend.name, snapshot.record
        usage = self._spending.to_record() if self._env.is_called() or snapshots else None
        facts = self._facts_to_keep(journal, usage)
        if usage == journal.facts.usage:
            self._usage_stored = usage
        if not snapshots and facts == journal.facts:
            return
        drafts = journal.prepare(
            records, {group.id for group in snapshots if _has_new_write(group)}
        )
        for group in [each for each in snapshots if each.id not in drafts]:
            if snapshots.pop(group).is_awaited:
                group.apply(events.NotRecorded(_FULL))
        if drafts or facts != journal.facts:
            self._save(journal, drafts, snapshots, facts)
            self._usage_seen = facts.usage
            self._usage_stored = self._usage_stored if usage is None else usage

    def _facts_to_keep(self, journal: Journal, usage: Mapping[str, Usage] | None) -> Facts:
        """The next process must know them before a call or a cloud has revealed them."""
        env, facts = self._env, journal.facts
        self.recall_autoscaler()
        if env.is_called() and env.autoscaler.forgets is not None:
            facts = facts._replace(autoscaler=env.autoscaler)
        # Only on a change of its own, or two replicas that differ would take turns for ever.
        if usage is not None and (usage != self._usage_stored or not facts.usage):
            facts = facts._replace(usage=usage)
        return facts

    def _save(
        self,
        journal: Journal,
        drafts: Mapping[str, Seen],
        snapshots: Mapping[ManagedGroup, events.Snapshot],
        facts: Facts,
    ) -> None:
        dropped, began = self._unserved(journal), self._env.clock.monotonic()
        try:
            journal.save(drafts, facts, dropped.keys())
        except JournalDown:
            kept = list(self._uncertain.items())[1 - _UNCERTAIN_KEPT :]
            self._uncertain = {**dict(kept), journal.updates: dict(snapshots)}
            raise
        self.latency = max(self._env.clock.monotonic() - began, self.latency * 0.8)
        self._uncertain = {}  # they were for a revision that is now past
        self._env.metrics.journal_updates.labels("stored").inc()
        for group, snapshot in snapshots.items():
            group.entry = drafts[group.id]
            group.apply(events.Recorded(snapshot))
        for group_id, record in dropped.items():
            if record.writes:
                log.warning("dropped the expired writes of a group that is gone", group=group_id)

    def _catch_up(self, group: ManagedGroup, seen: Seen | None, me: str) -> None:
        group.entry = seen
        if seen is None:
            # Someone has deleted the journal, so all that is open must be stored again.
            group.apply(events.Recorded(events.Snapshot(Record())))
            return
        versions = seen.entry.versions
        # Only once: heard again, it would make the other replica's later writes look unrecorded.
        if landed := self._uncertain.get(versions.get(me, 0), {}).pop(group, None):
            group.apply(events.Recorded(landed))
        if not (landed and next(reversed(list(versions))) == me):
            group.apply(events.Superseded(seen.entry.record, seen.at))

    def _unserved(self, journal: Journal) -> dict[str, Record]:
        if (expected := self._registry.expected) is None:
            return {}
        ids = journal.entries.keys() - self._registry.owned.keys() - expected
        entries = {group_id: journal.entries[group_id].entry for group_id in ids}
        oldest = self._env.clock.now() - _UNSERVED_KEPT_FOR
        return {key: entry.record for key, entry in entries.items() if entry.updated_at < oldest}

    def _groups(self) -> list[ManagedGroup]:
        return [group for group in self._registry.owned.values() if group.journaled]

    def _note_failure(self, error: JournalDown) -> None:
        if not self.problem:
            log.error("the journal is down; growth and removal are refused", reason=str(error))
        self.problem = str(error)


def _has_new_write(group: ManagedGroup) -> bool:
    state = group.state
    waiting = (state.writes.get(call_id) for call_id in state.callers)
    return any(write and write.phase in (Phase.QUEUED, Phase.RECORDING) for write in waiting)
