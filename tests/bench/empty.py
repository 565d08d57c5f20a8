"""The yardstick: a grpcio server whose handlers do nothing. Its argument is its address."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc


class Nothing(grpc.GenericRpcHandler):
    handler = grpc.unary_unary_rpc_method_handler(lambda request, call: b"")

    def service(self, details):
        return self.handler


if __name__ == "__main__":
    server = grpc.server(ThreadPoolExecutor(16), handlers=[Nothing()])
    server.add_insecure_port(sys.argv[1])
    server.start()
    server.wait_for_termination()
