"""A receiver of Alertmanager's notifications, which stands for the people who would be paged."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

from tests.servers.server import HOST


@contextmanager
def webhook():
    """Yields an object with the `url` to post to, and the JSON of the `notifications` that have arrived."""
    notifications = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            notifications.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer((HOST, 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        try:
            yield SimpleNamespace(url=f"http://{HOST}:{server.server_port}", notifications=notifications)
        finally:
            server.shutdown()
            thread.join()
