"""A stand-in for a worker's `POST /v1/records`, whose answers a test chooses."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


@contextmanager
def intake(bound, answer=lambda request, body: None):
    """It listens on a socket that is `bound`, and gives the rows that it took. `answer` may give another reply."""
    rows = []

    class Intake(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if (reply := answer(self, body)) is None:
                rows.extend(map(json.loads, body.splitlines()))
            status, text = reply or (200, b'{"actions": 0}')
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(text)

        def log_message(self, *_):
            pass

    with HTTPServer(bound.getsockname(), Intake, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = bound.dup()
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield rows
        server.shutdown()
