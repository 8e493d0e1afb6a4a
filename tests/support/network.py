"""TLS certificates and HTTP authentication for test servers on the loopback interface."""

import base64
import hashlib
import re
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

import trustme

USERNAME = "viewer"
PASSWORD = "dummy/pass@123"
#: The credentials as they are written in a URL.
USERINFO = "viewer:dummy%2Fpass%40123"


@dataclass(frozen=True)
class Certificates:
    """PEM files of a private CA and of a server certificate that it signed."""

    ca_path: Path
    certificate_path: Path
    key_path: Path

    def create_server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate_path, self.key_path)
        return context


def write_certificates(directory, hostname="127.0.0.1"):
    directory.mkdir(parents=True, exist_ok=True)
    authority = trustme.CA()
    server_certificate = authority.issue_cert(hostname)
    certificates = Certificates(directory / "ca.pem", directory / "server.pem", directory / "server.key")
    authority.cert_pem.write_to_path(certificates.ca_path)
    server_certificate.cert_chain_pems[0].write_to_path(certificates.certificate_path)
    server_certificate.private_key_pem.write_to_path(certificates.key_path)
    return certificates


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def add_userinfo(url, userinfo=USERINFO):
    return url.replace("://", f"://{userinfo}@", 1)


def send_empty_response(request, status, headers):
    request.send_response(status)
    for name, value in headers.items():
        request.send_header(name, value)
    request.send_header("Content-Length", "0")
    request.end_headers()


def require_authentication(scheme, respond):
    """Return a handler that calls `respond` for a request with valid credentials, and otherwise sends a challenge."""
    is_authorized = {"Basic": _has_basic_credentials, "Digest": _has_digest_credentials}[scheme]

    def respond_if_authorized(request):
        if is_authorized(request):
            respond(request)
        else:
            send_empty_response(request, 401, {"WWW-Authenticate": f'{scheme} realm="camera", nonce="n1", qop="auth"'})

    return respond_if_authorized


def _has_basic_credentials(request):
    token = base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
    return request.headers.get("Authorization") == f"Basic {token}"


def _has_digest_credentials(request):
    fields = dict(re.findall(r'(\w+)="?([^",]*)', request.headers.get("Authorization", "")))
    credentials_hash = _compute_md5(USERNAME, "camera", PASSWORD)
    request_hash = _compute_md5("GET", request.path)
    expected = _compute_md5(credentials_hash, "n1", fields.get("nc"), fields.get("cnonce"), "auth", request_hash)
    return fields.get("response") == expected


def _compute_md5(*fields):
    return hashlib.md5(":".join(map(str, fields)).encode()).hexdigest()
