"""Time the server against the library: the Live page against `lo.watch`, a request against a call, and 32 clients.

    python benchmarks/serving.py live [--models yolox-nano,hands-full] [--seconds 5]
    python benchmarks/serving.py http [--models yolox-nano,hands-full]
    python benchmarks/serving.py concurrency [--seconds 60]

It needs the dev extra, and `live` needs Chromium.
"""

import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import av
import numpy as np
import psutil
import simplejpeg
from arguments import create_parser
from measurement import time_call
from websockets.sync.client import connect

import lookonce as lo

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.app_server import run_server
from tests.support.chromium import get_chromium_flags, write_camera_file
from tests.support.http_server import serve_http
from tests.support.media import load_photo
from tests.support.paths import SHARED_DIRECTORY

DEFAULT_MODELS = ("yolox-nano", "face-mesh-v2", "hands-full", "people-movenet")
DEFAULT_VIDEO = "intel/thanks.mkv"
VIDEOS_BY_MODEL = {"face-mesh-v2": "grid/bbaf2n.mpg"}
CAMERA_FPS = 30
CAMERA_FRAME_COUNT = 60
WARM_UP_FRAME_COUNT = 20
REQUEST_COUNT = 40
CLIENT_COUNT = 32
#: One client in this many sends POST requests. The others stream over WebSocket.
POST_CLIENT_INTERVAL = 4
MEMORY_SAMPLE_COUNT = 6
CHROMIUM_FLAGS = (
    "--headless",
    "--no-sandbox",
    "--remote-debugging-port=0",
    "--window-size=1360,850",
    "--use-fake-ui-for-media-stream",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--disable-dev-shm-usage",
)
#: Starts the camera, and resolves to the [time, latency] in seconds of each result that the page draws.
LIVE_PAGE_SCRIPT = """(warmUpCount, seconds) => new Promise((resolve, reject) => {
  const samples = [];
  setTimeout(() => reject(document.body.innerText), (seconds + 20) * 1000);
  const startCamera = () => {
    const button = document.querySelector("[name=Camera]");
    if (button) button.click();
    else setTimeout(startCamera, 50);
  };
  startCamera();
  document.addEventListener("shown", ({ detail: { since } }) => {
    if (since && warmUpCount-- <= 0) samples.push([performance.now() / 1000, (performance.now() - since) / 1000]);
    if (samples.length && samples.at(-1)[0] - samples[0][0] > seconds) resolve(samples);
  });
})"""


def read_camera_images(model_name):
    path = SHARED_DIRECTORY / "data/videos" / VIDEOS_BY_MODEL.get(model_name, DEFAULT_VIDEO)
    with av.open(path) as container:
        frames = islice(container.decode(video=0), CAMERA_FRAME_COUNT)
        return [frame.to_ndarray(width=640, height=480, format="rgb24") for frame in frames]


def summarize_samples(samples):
    """Return the frames per second and the median latency in ms, from (time, latency) pairs in seconds."""
    times, latencies = zip(*samples, strict=True)
    return (len(times) - 1) / (times[-1] - times[0]), median(latencies) * 1000


def sample_watch_latency(model_name, images, seconds):
    """Run `lo.watch` on a Motion JPEG camera, without drawing. Return a (time, latency) pair for each result."""
    jpegs = [simplejpeg.encode_jpeg(image, 90, colorsubsampling="420") for image in images]
    send_times = []

    def stream_frames(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
        start_time = time.perf_counter()
        for index, jpeg in enumerate(cycle(jpegs)):
            time.sleep(max(0, start_time + index / CAMERA_FPS - time.perf_counter()))
            send_times.append(time.perf_counter())
            header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            request.wfile.write(header.encode() + jpeg + b"\r\n")

    samples = []
    with serve_http(stream_frames) as url, closing(lo.watch(f"{url}/camera", model_name)) as results:
        for frame, _ in islice(results, WARM_UP_FRAME_COUNT, None):
            now = time.perf_counter()
            samples.append((now, now - send_times[frame.index]))
            if now - samples[0][0] > seconds:
                break
    return samples


@contextmanager
def connect_to_chromium(camera_images):
    """Start Chromium, and yield its DevTools WebSocket.

    Playwright would distort the measurement, because it receives a copy of each of the page's WebSocket messages.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        camera_path = write_camera_file(Path(directory, "camera.y4m"), camera_images, CAMERA_FPS)
        command = ["chromium", *get_chromium_flags(camera_path), *CHROMIUM_FLAGS, f"--user-data-dir={directory}"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as browser:
            try:
                devtools_url = next(line.split()[-1] for line in browser.stderr if "ws://" in line)
                with connect(devtools_url, proxy=None) as devtools:
                    yield devtools
            finally:
                browser.terminate()


def call_devtools(devtools, method, session=None, **parameters):
    devtools.send(json.dumps({"id": 1, "method": method, "params": parameters, **(session or {})}))
    return next(message["result"] for message in map(json.loads, devtools) if "id" in message)


def sample_page_latency(url, images, seconds):
    """Open the Live page in Chromium. Return a (time, latency) pair for each result that it draws."""
    with connect_to_chromium(images) as devtools:
        target = call_devtools(devtools, "Target.createTarget", url="about:blank")
        session = call_devtools(devtools, "Target.attachToTarget", flatten=True, **target)
        call_devtools(devtools, "Page.navigate", session, url=url)
        expression = f"({LIVE_PAGE_SCRIPT})({WARM_UP_FRAME_COUNT}, {seconds})"
        response = call_devtools(
            devtools, "Runtime.evaluate", session, expression=expression, awaitPromise=True, returnByValue=True
        )
    if "exceptionDetails" in response:
        raise RuntimeError(f"The script failed in the Live page: {response}")
    return response["result"]["value"]


def measure_live_page(model_names, seconds):
    print(f"A 640x480 camera at {CAMERA_FPS} fps. Targets: 85% of the frame rate, and under 30 ms of added latency.")
    with run_server() as server:
        for model_name in model_names:
            images = read_camera_images(model_name)
            watch_fps, watch_ms = summarize_samples(sample_watch_latency(model_name, images, seconds))
            page_url = f"{server.url}/#live?model={model_name}"
            page_fps, page_ms = summarize_samples(sample_page_latency(page_url, images, seconds))
            print(
                f"{model_name:15} watch {watch_fps:4.1f} fps, {watch_ms:3.0f} ms;"
                f" page {page_fps:4.1f} fps, {page_ms:3.0f} ms;"
                f" {page_fps / watch_fps:4.0%} of the frame rate, {page_ms - watch_ms:+.0f} ms"
            )


def post_image(connection, model_name, jpeg):
    connection.request("POST", f"/find/{model_name}", jpeg)
    return connection.getresponse().read()


def measure_request_overhead(model_names):
    print("Median ms for the sample image, with the three methods interleaved. Target: under 3 ms added.")
    jpeg = lo.SAMPLE.read_bytes()
    with run_server() as server:
        for model_name in model_names:
            with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
                jobs = {
                    "call": partial(lo.load(model_name), lo.SAMPLE),
                    "keep-alive connection": partial(post_image, connection, model_name, jpeg),
                    "new connection": partial(server.send_request, "POST", f"/find/{model_name}", jpeg),
                }
                durations_ms = {name: [] for name in jobs}
                for _ in range(REQUEST_COUNT):
                    for name, job in jobs.items():
                        _, seconds = time_call(job)
                        durations_ms[name].append(seconds * 1000)
            call_ms = median(durations_ms.pop("call"))
            overheads = "; ".join(f"{name} {median(values) - call_ms:+.1f}" for name, values in durations_ms.items())
            print(f"{model_name:15} call {call_ms:5.1f}; {overheads}")


def run_client(server, face_image, deadline, client_index):
    """Send one image repeatedly until `deadline`. Return the number of responses, and how many were incorrect.

    Each client's image has a unique width and one to three faces, so that a response to another client is detected.
    """
    face_count = client_index % 3 + 1
    image = np.pad(np.hstack([face_image] * face_count), ((0, 0), (0, client_index), (0, 0)))
    jpeg = simplejpeg.encode_jpeg(image)
    is_streaming = client_index % POST_CLIENT_INTERVAL > 0
    expected_ids = set(range(1, face_count + 1)) if is_streaming else {None}
    response_count = 0
    incorrect_count = 0
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection, server.open_stream("yunet") as stream:
        while True:
            if is_streaming:
                stream.websocket.send(jpeg)
                response = json.loads(stream.websocket.recv())
            else:
                response = json.loads(post_image(connection, "yunet", jpeg))
            ids = [row.get("id") for row in response.get("found", [])]
            is_correct = response.get("width") == image.shape[1] and len(ids) == face_count and set(ids) == expected_ids
            response_count += 1
            incorrect_count += not is_correct
            if time.monotonic() > deadline:
                return response_count, incorrect_count


def measure_concurrency(seconds):
    face_image = load_photo(width=256)[:128, 48:176]
    deadline = time.monotonic() + seconds
    memory_mb = []
    with run_server() as server, ThreadPoolExecutor(CLIENT_COUNT) as executor:
        outcomes = executor.map(partial(run_client, server, face_image, deadline), range(CLIENT_COUNT))
        for remaining_count in range(MEMORY_SAMPLE_COUNT, 0, -1):
            time.sleep(max(0, deadline - time.monotonic()) / remaining_count)
            memory_mb.append(round(psutil.Process(server.process.pid).memory_info().rss / 1e6))
        response_counts, incorrect_counts = zip(*outcomes, strict=True)
    post_client_count = CLIENT_COUNT // POST_CLIENT_INTERVAL
    print(
        f"{CLIENT_COUNT - post_client_count} streams and {post_client_count} POST clients, for {seconds:g} s."
        " Targets: no errors, no track ids of other clients, constant memory."
    )
    print(
        f"{sum(response_counts)} responses ({min(response_counts)} to {max(response_counts)} per client),"
        f" {sum(incorrect_counts)} incorrect; MB at equal intervals: {memory_mb}"
    )


def main():
    parser = create_parser(__doc__)
    parser.add_argument("part", choices=["live", "http", "concurrency"])
    parser.add_argument("--models", default=",".join(DEFAULT_MODELS), help="comma-separated (default: %(default)s)")
    parser.add_argument("--seconds", type=float, help="duration of each measurement")
    arguments = parser.parse_args()
    match arguments.part:
        case "live":
            measure_live_page(arguments.models.split(","), arguments.seconds or 5)
        case "http":
            measure_request_overhead(arguments.models.split(","))
        case "concurrency":
            measure_concurrency(arguments.seconds or 60)


if __name__ == "__main__":
    main()
