"""The backend's connection to the real API server, with faults on the way."""

from scalebridge.backend import Context, KubernetesError
from scalebridge_coreweave import CoreWeaveBackend, CoreWeaveSettings


def http_error(status, message="injected", **details):
    return KubernetesError(f"{status} {message}", status=status, **details)


class Link:
    """Each list of faults is used up in order, one per request."""

    def __init__(self, api):
        self.api, self.namespace = api, api.namespace
        self.writes = []
        self.heal()

    def heal(self):
        self.failed_reads, self.refusals, self.lost_replies, self.before_write = [], [], [], []

    def backend(self, clock, **settings):
        context = Context(name="coreweave", clock=clock, kubernetes=self)
        return CoreWeaveBackend(CoreWeaveSettings(**settings), context)

    def list(self, path, params=None):
        _raise_next(self.failed_reads)
        return self.api.list(path, params)

    def request(self, method, path, **details):
        if method == "GET":
            _raise_next(self.failed_reads)
            return self.api.request(method, path, **details)
        _raise_next(self.refusals)
        if self.before_write:
            self.before_write.pop(0)()
        reply = self.send(method, path, **details)
        _raise_next(self.lost_replies)
        return reply

    def send(self, method, path, **details):
        reply = self.api.request(method, path, **details)
        self.writes.append((method, path, details))
        return reply


def _raise_next(errors):
    if errors:
        raise errors.pop(0)
