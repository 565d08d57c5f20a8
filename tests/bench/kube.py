"""An API server for nodes alone. A real one would not hold 50,000 beside the service measured."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

_EXPIRED = {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}


class Kube(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.nodes, self.events, self.config_map = {}, [], {"data": {}}
        self.changed = threading.Condition()
        self.lists_served = self.writes = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def publish(self, kind, node):
        with self.changed:
            node["metadata"]["resourceVersion"] = str(len(self.events) + 1)
            self.nodes[node["metadata"]["name"]] = node
            if kind == "DELETED":
                del self.nodes[node["metadata"]["name"]]
            self.events.append({"type": kind, "object": node})
            self.changed.notify_all()

    def expire_history(self):
        with self.changed:
            self.events.append(_EXPIRED)
            self.changed.notify_all()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        kube, query = self.server, dict(parse_qsl(urlsplit(self.path).query))
        if "configmaps" in self.path:
            return self.reply(kube.config_map)
        if "watch" in query:
            return self.watch(int(query["resourceVersion"]), int(query["timeoutSeconds"]))
        version, start = map(int, query.get("continue", f"{len(kube.events)}:0").split(":"))
        end, nodes = start + int(query["limit"]), list(kube.nodes.values())
        following = f"{version}:{end}" if end < len(nodes) else ""
        metadata = {"resourceVersion": str(version), "continue": following}
        self.reply({"metadata": metadata, "items": nodes[start:end]})
        kube.lists_served += not following
        return None

    def do_PATCH(self):
        kube, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        kube.writes += 1
        kube.config_map["data"] |= body.get("data", {})
        if node := kube.nodes.get(self.path.rpartition("/")[2]):
            for key in ("labels", "annotations"):
                node["metadata"][key] |= body["metadata"][key]
            kube.publish("MODIFIED", node)
        self.reply({})

    do_POST = do_PATCH

    def reply(self, document):
        body = json.dumps(document).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def watch(self, seen, seconds):
        kube, end = self.server, time.monotonic() + seconds
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        with suppress(OSError):
            while (left := end - time.monotonic()) > 0:
                with kube.changed:
                    kube.changed.wait_for(lambda seen=seen: len(kube.events) > seen, left)
                    news = b"".join(json.dumps(e).encode() + b"\n" for e in kube.events[seen:])
                    seen = len(kube.events)
                self.wfile.write(news)

    def log_message(self, *args):
        pass
