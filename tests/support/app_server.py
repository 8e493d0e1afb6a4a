"""Runs `lookonce serve` in a subprocess on a loopback port, and talks to it over HTTP and WebSocket."""

import http.client
import json
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

from websockets.sync.client import connect

from tests.support.command import COMMAND

_REQUEST_TIMEOUT_SECONDS = 120
_MESSAGE_TIMEOUT_SECONDS = 60
_EXIT_TIMEOUT_SECONDS = 20


@dataclass
class HttpResponse:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class StreamClient:
    """A connection to `/stream/MODEL`."""

    def __init__(self, websocket):
        self.websocket = websocket

    def exchange_messages(self, *messages):
        """Send each message, as binary if it is bytes and otherwise as JSON. Return the next text message, parsed."""
        for message in messages:
            self.websocket.send(message if isinstance(message, bytes) else json.dumps(message))
        while True:
            reply = self.websocket.recv(_MESSAGE_TIMEOUT_SECONDS)
            if isinstance(reply, str):
                return json.loads(reply)

    def download_results(self, suffix):
        """Send `save`, and return the content of the file and the final message."""
        self.websocket.send(json.dumps({"save": suffix}))
        content = b""
        while True:
            reply = self.websocket.recv(_MESSAGE_TIMEOUT_SECONDS)
            if isinstance(reply, bytes):
                content += reply
            elif "progress" not in (message := json.loads(reply)):
                return content, message


@dataclass
class RunningServer:
    process: subprocess.Popen
    #: The URL that the server printed, with any token.
    printed_url: str

    @property
    def url(self):
        parts = urlsplit(self.printed_url)
        return f"{parts.scheme}://{parts.netloc}"

    @property
    def port(self):
        return urlsplit(self.printed_url).port

    def send_request(self, method, path, body=None, headers=None, ssl_context=None):
        """Send `path` without normalizing it. A dict `body` is sent as JSON."""
        if ssl_context:
            connection = http.client.HTTPSConnection(
                "127.0.0.1", self.port, timeout=_REQUEST_TIMEOUT_SECONDS, context=ssl_context
            )
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=_REQUEST_TIMEOUT_SECONDS)
        try:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
            response = connection.getresponse()
            return HttpResponse(response.status, response.headers, response.read())
        finally:
            connection.close()

    @contextmanager
    def open_stream(self, model_and_query, ssl_context=None):
        """Yield a `StreamClient` for `/stream/` followed by `model_and_query`."""
        scheme = "wss" if ssl_context else "ws"
        url = f"{scheme}://127.0.0.1:{self.port}/stream/{model_and_query}"
        with connect(url, max_size=None, ssl=ssl_context, proxy=None) as websocket:
            yield StreamClient(websocket)


@contextmanager
def run_server(*arguments, port=0, **popen_options):
    """Yield a `RunningServer` for `lookonce serve ARGUMENTS`. Its stderr is printed, and a traceback fails the test."""
    argv = [*COMMAND, "serve", *map(str, arguments), "--port", str(port)]
    with tempfile.TemporaryFile("w+") as stderr_file:
        with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=stderr_file, text=True, **popen_options) as process:
            try:
                printed_url = process.stdout.readline().strip()
                if printed_url:
                    yield RunningServer(process, printed_url)
            finally:
                process.terminate()
                try:
                    process.wait(_EXIT_TIMEOUT_SECONDS)
                finally:
                    process.kill()
                    stderr_file.seek(0)
                    stderr = stderr_file.read()
                    print(stderr)
        assert printed_url, stderr
        assert "Traceback" not in stderr, stderr
