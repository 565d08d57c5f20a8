"""The service goes away at each kind of read in the real autoscaler's loop, while machines boot."""

from concurrent.futures import ThreadPoolExecutor

import grpc

from tests.support.autoscaler import minor_version
from tests.support.service import group, simulated
from tests.support.waiting import eventually

CALLS = (
    "Refresh",
    "NodeGroupForNode",
    "NodeGroupTargetSize",
    "NodeGroupNodes",
    "NodeGroupGetOptions",
)


class Relay(grpc.GenericRpcHandler):
    """Passes calls on, and can fail the rest of a loop from a chosen call, as a kill would."""

    def __init__(self, service):
        self.tail = service.tail
        self.cut_at, self._down = None, False
        self._channel = grpc.insecure_channel(service.address, [("grpc.enable_http_proxy", 0)])
        self._server = grpc.server(ThreadPoolExecutor(1), [self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()
        self._channel.close()

    def service(self, details):
        return grpc.unary_unary_rpc_method_handler(
            lambda request, call: self._pass_on(details.method, request, call)
        )

    def _pass_on(self, path, request, call):
        method = path.rpartition("/")[2]
        if method == "Refresh":
            self._down = False
        if method == self.cut_at:
            self.cut_at, self._down = None, True
        if self._down:
            call.abort(grpc.StatusCode.UNAVAILABLE, "gone")
        try:
            return self._channel.unary_unary(path)(request, timeout=call.time_remaining())
        except grpc.RpcError as error:
            return call.abort(error.code(), error.details())


def test_a_loop_cut_short_orders_nothing_again(cluster, serve, autoscaler, autoscaler_program):
    service = serve(simulated(group(size=1, boot="1h")), kubernetes=cluster.settings)
    eventually(cluster.nodes)
    cluster.add_pods(3, {"cpu": "3"})
    with Relay(service) as relay:
        ca = autoscaler(relay, "--scale-down-unneeded-time=1h")
        ca.wait_for(lambda: service.ordered("a"))

        def ordered_after_cut_at(method):
            relay.cut_at = method
            ca.wait_for(lambda: relay.cut_at is None)
            ca.wait_loops(3)
            return service.ordered("a")

        for method in CALLS:
            assert ordered_after_cut_at(method) == 2, method
        # It takes this failure for a cloud with no groups, and 1.36 then forgets its orders.
        forgets = minor_version(autoscaler_program) >= 36
        assert ordered_after_cut_at("NodeGroups") == (4 if forgets else 2)
