"""A way to the API server that can be cut, which is far quicker than restarting it."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

import yaml


class Relay(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, kubeconfig, directory):
        super().__init__(("127.0.0.1", 0), _Handler)
        config = yaml.safe_load(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        self.target = ("127.0.0.1", urlsplit(cluster["server"]).port)
        cluster["server"] = f"https://127.0.0.1:{self.server_address[1]}"
        self.kubeconfig = directory / "relayed-kubeconfig"
        self.kubeconfig.write_text(yaml.safe_dump(config))
        self.connections, self.is_cut = [], False
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def cut(self):
        self.is_cut = True
        while self.connections:
            _hang_up(self.connections.pop())

    def mend(self):
        self.is_cut = False

    def __exit__(self, *exception):
        self.cut()
        self.shutdown()
        self.server_close()


class _Handler(BaseRequestHandler):
    def handle(self):
        self.server.connections.append(self.request)
        if not self.server.is_cut:
            with socket.create_connection(self.server.target) as onward:
                threading.Thread(target=_copy, args=(onward, self.request), daemon=True).start()
                _copy(self.request, onward)


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    _hang_up(sink)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
