"""A mock HTTP server on loopback."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serve_http(respond, ssl_context=None):
    """Call `respond(request)` for each GET request, over TLS if `ssl_context` is set. Yields the base URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            try:
                respond(self)
            except ConnectionError:
                self.close_connection = True

        def send(self, body, status=200, content_type="application/octet-stream"):
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if ssl_context:
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
        scheme = "https" if ssl_context else "http"
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield f"{scheme}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
