"""A journal's store that holds nothing but text, and fails when it is told to."""

from collections import deque

from scalebridge.fleet.journal.store import JournalDown, Outdated, Stored

LOST_REQUEST = "the save fails, and has no effect"
LOST_REPLY = "the save takes effect, and its reply is lost"


class MemoryStore:
    location = "in the test"

    def __init__(self, shared=False):
        self.shared = shared
        self.stored = None
        self.down = False
        self.saves = 0
        # The constants above, for the next saves.
        self.script = deque()

    def load(self):
        if self.down:
            raise JournalDown("the store is down")
        return self.stored

    def save(self, text, revision):
        fault = self.script.popleft() if self.script else None
        if self.down or fault is LOST_REQUEST:
            raise JournalDown("the store is down")
        if revision != (self.stored and self.stored.revision):
            raise Outdated
        self.saves += 1
        self.stored = Stored(text, str(self.saves))
        if fault is LOST_REPLY:
            raise JournalDown("no reply came")
        return self.stored.revision


class RememberingStore(MemoryStore):
    def __init__(self, shared=False):
        super().__init__(shared)
        self.texts = []
        """All that it has ever held."""

    def save(self, text, revision):
        try:
            return super().save(text, revision)
        finally:
            self.texts += [text] * bool(self.stored and self.stored.text is text)
