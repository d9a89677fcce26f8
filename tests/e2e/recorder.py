"""A server on loopback that keeps each request, and stands in for a gateway or for a proxy."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CHUNK = {"choices": [{"delta": {"content": "Noted."}, "finish_reason": "stop"}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append(json.loads(body))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(CHUNK)}\n\n".encode())

    def do_GET(self):
        if self.path == "/v1/models":  # a proxy is given whole URLs
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"data": [{"id": "recorder"}]}')
            return
        self.server.requests.append(self.path)
        self.send_error(502)

    do_CONNECT = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def recording():
    """Its `requests` has the JSON of each POST, which gets a reply, and the target of the rest."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
