"""A real RTSP, RTMP and HLS server that listens on the loopback interface only, and ffmpeg processes that feed it."""

import json
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.network import USERNAME, find_free_port

#: mediamtx allows fewer characters in a password than a URL does.
SERVER_PASSWORD = "dummy123"
#: Reading this path needs the credentials. All other paths are public.
PRIVATE_PATH = "private"

_STARTUP_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class MediaServer:
    process: subprocess.Popen
    log_path: Path
    #: By URL scheme. HLS has the scheme "https" if the server has certificates, and otherwise "http".
    ports: dict[str, int]

    def get_url(self, scheme, path):
        suffix = "/index.m3u8" if scheme.startswith("http") else ""
        return f"{scheme}://127.0.0.1:{self.ports[scheme]}/{path}{suffix}"

    def wait_for_log(self, text, count=1):
        deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
        while (log := self.log_path.read_text()).count(text) < count:
            assert self.process.poll() is None, f"mediamtx exited:\n{log}"
            assert time.monotonic() < deadline, f"mediamtx did not log {text!r}:\n{log}"
            time.sleep(0.02)

    @contextmanager
    def publish_video(self, video_path, path, transport="tcp"):
        """Loop an H.264 file at its frame rate, and yield the ffmpeg process once the stream is available."""
        message = f"[path {path}] stream is available"
        previous_count = self.log_path.read_text().count(message)
        arguments = ["ffmpeg", "-v", "error", "-nostdin", "-re", "-stream_loop", "-1", "-i", video_path, "-c", "copy"]
        arguments += ["-f", "rtsp", "-rtsp_transport", transport, self.get_url("rtsp", path)]
        with _run_process(arguments, stderr=subprocess.DEVNULL) as process:
            self.wait_for_log(message, previous_count + 1)
            yield process


@contextmanager
def run_media_server(directory, certificates=None, **overrides):
    """Yield a `MediaServer`. With `certificates` it also serves RTSPS and RTMPS, and HLS over HTTPS."""
    schemes = ["rtsp", "rtmp", "rtsps", "rtmps", "https"] if certificates else ["rtsp", "rtmp", "http"]
    ports = {}
    while len(set(ports.values())) < len(schemes):
        ports = {scheme: find_free_port() for scheme in schemes}
    config_path = directory / "mediamtx.yml"
    config_path.write_text(json.dumps(_build_config(ports, certificates) | overrides))  # JSON is valid YAML.
    log_path = directory / "mediamtx.log"
    with ExitStack() as stack:
        log_file = stack.enter_context(log_path.open("w"))
        process = stack.enter_context(
            _run_process(["mediamtx", config_path], cwd=directory, stdout=log_file, stderr=log_file)
        )
        server = MediaServer(process, log_path, ports)
        server.wait_for_log("[HLS] listener opened")  # The last of the listeners.
        yield server


def _build_config(ports, certificates):
    addresses = {scheme: f"127.0.0.1:{port}" for scheme, port in ports.items()}
    public_permissions = [{"action": "publish"}, {"action": "read", "path": "~^(live|door)"}]
    config = {
        "authInternalUsers": [
            {"user": "any", "permissions": public_permissions},
            {"user": USERNAME, "pass": SERVER_PASSWORD, "permissions": [{"action": "read"}]},
        ],
        "api": False,
        "metrics": False,
        "pprof": False,
        "playback": False,
        "srt": False,
        "webrtc": False,
        "webrtcICEServers2": [],
        "rtspTransports": ["tcp"],
        "rtspAddress": addresses["rtsp"],
        "rtmpAddress": addresses["rtmp"],
        "hlsAddress": addresses["https" if certificates else "http"],
        "hlsAlwaysRemux": True,
        "hlsVariant": "fmp4",
        "hlsSegmentDuration": "500ms",
        "paths": {"all_others": {}},
    }
    if certificates:
        config["rtspEncryption"] = "optional"
        config["rtspsAddress"] = addresses["rtsps"]
        config["rtmpEncryption"] = "optional"
        config["rtmpsAddress"] = addresses["rtmps"]
        config["hlsEncryption"] = True
        for protocol in ("rtsp", "rtmp", "hls"):
            config[f"{protocol}ServerKey"] = str(certificates.key_path)
            config[f"{protocol}ServerCert"] = str(certificates.certificate_path)
    return config


@contextmanager
def _run_process(arguments, **options):
    with subprocess.Popen(arguments, **options) as process:
        try:
            yield process
        finally:
            process.kill()
