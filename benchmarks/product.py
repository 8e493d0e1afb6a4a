"""Time every feature through Python, the command and HTTP, on a small input and on one ten times larger.

    python benchmarks/product.py --shared DIRECTORY [--mediapipe PYTHON] [--ultralytics PYTHON] [--trackers PYTHON]
        [FILTER...]

Each row is compared with its peer library. docs/benchmarks.md describes the method. Prints Markdown tables, and exits
with status 1 if a row fails, is slower than its peer, or grows faster than its input.
"""

import compileall
import logging
import pickle
import re
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

from arguments import add_shared_argument, create_parser, use_shared_models
from features import FeatureCatalog
from measurement import LOOKONCE_COMMAND, time_call
from peer import PeerProcess

import lookonce as lo
from lookonce.system.resources import get_cpu_count

INTERFACES = ("Python", "Command", "HTTP")
INPUT_SCALES = (1, 10)
#: The largest time ratio between the two inputs that counts as linear. Runs vary by about 10%.
MAX_GROWTH = 12
#: The large input is repeated, like the small one, until its runs add up to this.
MIN_LARGE_INPUT_SECONDS = 0.3
HEADINGS = (
    "Feature",
    "Input: small, large",
    "ms, small",
    "ms, large",
    "Growth",
    "Peer",
    "Ratio, small",
    "Ratio, large",
)


class Timing(NamedTuple):
    """Seconds on the small and on the large input."""

    small: float
    large: float


class Measurement(NamedTuple):
    timing: Timing
    peer_timing: Timing | None

    @property
    def growth(self):
        return self.timing.large / self.timing.small

    @property
    def speedups(self):
        if self.peer_timing is None:
            return []
        return [self.peer_timing.small / self.timing.small, self.peer_timing.large / self.timing.large]

    @property
    def meets_targets(self):
        return self.growth <= MAX_GROWTH and all(speedup >= 1 for speedup in self.speedups)


class BenchmarkRunner:
    def __init__(self, interfaces, min_run_count, peer_pythons, input_directory, exit_stack):
        self._interfaces = interfaces
        self._min_run_count = min_run_count
        self._peer_pythons = peer_pythons
        self._input_directory = input_directory
        self._exit_stack = exit_stack

    def measure_feature(self, feature):
        """Return a `Measurement` for each selected interface that has `feature`."""
        if feature.prepare:
            feature.prepare()
        inputs = [self._get_input(feature.input_spec, scale) for scale in INPUT_SCALES]
        peer_timing, peer_timing_with_startup = self._measure_peer(feature, inputs)
        measurements = {}
        if "Python" in self._interfaces and feature.run_python:
            model = lo.load(feature.model) if feature.model else None
            timing = self._measure_job(partial(feature.run_python, model), inputs, feature.run_count)
            measurements["Python"] = Measurement(timing, peer_timing)
        if "Command" in self._interfaces and feature.make_arguments:
            timing = self._measure_job(partial(run_command, feature.make_arguments), inputs, 1)
            measurements["Command"] = Measurement(timing, peer_timing_with_startup)
        if "HTTP" in self._interfaces and feature.supports_http:
            job = partial(post_images, self._server_port, feature.model)
            measurements["HTTP"] = Measurement(self._measure_job(job, inputs, feature.run_count), peer_timing)
        return measurements

    @cached_property
    def _server_port(self):
        return self._exit_stack.enter_context(run_server())

    def _get_input(self, input_spec, scale):
        directory = self._input_directory / re.sub(r"\W+", "-", input_spec.title) / str(scale)
        cache_path = directory.with_suffix(".pickle")
        if not cache_path.exists():
            directory.mkdir(parents=True, exist_ok=True)
            cache_path.write_bytes(pickle.dumps(input_spec.create(directory, scale)))
        return pickle.loads(cache_path.read_bytes())

    def _measure_peer(self, feature, inputs):
        """Return the peer's timing without and with its startup time, or two Nones if it is not run."""
        peer_job = feature.peer_job
        python = self._peer_pythons.get(peer_job.environment) if peer_job else None
        if not python:
            return None, None
        start_time = time.perf_counter()
        response_times = []
        with PeerProcess(python, peer_job.module_name, self._input_directory) as peer:

            def run_job(source, output_directory):
                response = peer.call(peer_job.function_name, source, output_directory, *peer_job.arguments)
                response_times.append(time.perf_counter())
                return response

            timing = self._measure_job(run_job, inputs, feature.run_count)
        startup_seconds = response_times[0] - start_time - timing.small
        return timing, Timing(startup_seconds + timing.small, startup_seconds + timing.large)

    def _measure_job(self, job, inputs, run_count):
        small_input, large_input = inputs
        small_seconds = [time_job(job, small_input) for _ in range(max(self._min_run_count, run_count))]
        large_seconds = [time_job(job, large_input) for _ in range(max(self._min_run_count, 1))]
        while len(large_seconds) < run_count and sum(large_seconds) < MIN_LARGE_INPUT_SECONDS:
            large_seconds.append(time_job(job, large_input))
        return Timing(min(small_seconds), min(large_seconds))


def time_job(job, source):
    """Return the seconds that `job` takes. A job can exclude its setup by returning {"seconds": ...}."""
    with tempfile.TemporaryDirectory() as output_directory:
        response, seconds = time_call(job, source, Path(output_directory))
    return response.get("seconds", seconds) if isinstance(response, dict) else seconds


def run_command(make_arguments, source, output_directory):
    arguments = [str(argument) for argument in make_arguments(source, output_directory)]
    process = subprocess.run([*LOOKONCE_COMMAND, *arguments], capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"lookonce {arguments[0]} exited with status {process.returncode}: {process.stderr[-2000:]}")


@contextmanager
def run_server():
    """Run `lookonce serve` on a free port, and yield the port once it accepts connections."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [*LOOKONCE_COMMAND, "serve", "--no-browser", f"--port={port}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield port
        finally:
            process.terminate()


def post_images(port, model_name, image_directory, output_directory):
    """Send one request for each image, from one client for each CPU."""

    def run_client(paths):
        connection = HTTPConnection("127.0.0.1", port)
        for path in paths:
            connection.request("POST", f"/find/{model_name}", path.read_bytes(), {"Content-Type": "image/jpeg"})
            response = connection.getresponse()
            body = response.read()
            if response.status != 200:
                raise RuntimeError(f"POST /find/{model_name} returned status {response.status}: {body[:500]!r}")
        connection.close()

    pending_paths = iter(sorted(image_directory.iterdir()))
    client_count = get_cpu_count()
    with ThreadPoolExecutor(client_count) as executor:
        list(executor.map(run_client, [pending_paths] * client_count))


def format_cells(cells):
    return f"| {' | '.join(cells)} |"


def format_milliseconds(seconds):
    """Format with three significant digits."""
    milliseconds = float(f"{seconds * 1000:.3g}")
    return f"{milliseconds:,g}"


def format_row(feature, measurement):
    """Format a Markdown table row. A value that misses its target is bold."""
    cells = [feature.name, feature.input_spec.title, *map(format_milliseconds, measurement.timing)]
    growth = measurement.growth
    cells.append(f"{growth:.1f}" if growth <= MAX_GROWTH else f"**{growth:.1f}**")
    if measurement.peer_timing:
        cells.append(feature.peer_job.label)
        cells += [f"{speedup:.1f}" if speedup >= 1 else f"**{speedup:.2f}**" for speedup in measurement.speedups]
    else:
        cells += [f"{feature.peer_job.label} (not run)" if feature.peer_job else "none", "", ""]
    return format_cells(cells)


def run_benchmarks(runner, features):
    """Measure `features` and print one table for each interface. Return whether every row met its targets."""
    rows_by_interface = {interface: [] for interface in INTERFACES}
    failed_names = []
    meets_targets = True
    start_time = time.perf_counter()
    for feature in features:
        try:
            measurements = runner.measure_feature(feature)
        except (RuntimeError, lo.LookonceError) as error:
            failed_names.append(feature.name)
            print(f"{feature.name} failed: {error}", file=sys.stderr)
            continue
        for interface, measurement in measurements.items():
            row = format_row(feature, measurement)
            rows_by_interface[interface].append(row)
            meets_targets &= measurement.meets_targets
            print(f"{time.perf_counter() - start_time:3.0f} s {interface:7} {row}", file=sys.stderr)
    for interface, rows in rows_by_interface.items():
        if rows:
            separator = format_cells(["---"] * len(HEADINGS))
            print(f"### {interface}", "", format_cells(HEADINGS), separator, *rows, "", sep="\n")
    if failed_names:
        print("These rows failed:", "; ".join(failed_names))
    return meets_targets and not failed_names


def parse_arguments():
    parser = create_parser(__doc__)
    parser.add_argument("filters", nargs="*", metavar="FILTER", help="run only rows whose name contains one of these")
    add_shared_argument(parser)
    parser.add_argument("--mediapipe", metavar="PYTHON", help="interpreter with mediapipe==1.5.0")
    parser.add_argument("--ultralytics", metavar="PYTHON", help="interpreter with ultralytics, onnxruntime, onnxslim")
    parser.add_argument("--trackers", metavar="PYTHON", help="interpreter with trackers, supervision and OpenCV")
    parser.add_argument("--no-peers", action="store_true", help="run no peer, not even those in this environment")
    parser.add_argument("--interfaces", default=",".join(INTERFACES), help="comma-separated subset of %(default)s")
    parser.add_argument("--runs", type=int, default=1, help="report the minimum time of at least this many runs")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="cache the generated inputs in this directory")
    parser.add_argument("--list", action="store_true", help="print the row names and exit")
    arguments = parser.parse_args()
    arguments.interfaces = arguments.interfaces.split(",")
    if not set(arguments.interfaces) <= set(INTERFACES):
        parser.error(f"--interfaces must be a subset of {','.join(INTERFACES)}, got {','.join(arguments.interfaces)}")
    return arguments


def get_peer_pythons(arguments):
    """Return the interpreter of each peer environment, or None where it is not installed."""
    if arguments.no_peers:
        return {}
    return {
        "mediapipe": arguments.mediapipe,
        "ultralytics": arguments.ultralytics,
        "trackers": arguments.trackers,
        "reference": sys.executable,
    }


def main():
    arguments = parse_arguments()
    peer_pythons = get_peer_pythons(arguments)
    use_shared_models(arguments.shared)
    # pip has compiled the peers' bytecode, but not that of a source checkout.
    compileall.compile_dir(Path(lo.__file__).parent, quiet=1)
    logging.getLogger("lookonce").setLevel(logging.ERROR)
    with ExitStack() as stack:
        input_directory = Path(arguments.keep or stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        input_directory.mkdir(parents=True, exist_ok=True)
        catalog = FeatureCatalog(arguments.shared / "data", input_directory, peer_pythons.get("ultralytics"))
        features = catalog.list_features()
        if arguments.filters:
            features = [
                feature for feature in features if any(text in feature.plain_name for text in arguments.filters)
            ]
        if arguments.list:
            for feature in features:
                print(feature.plain_name)
            return 0
        runner = BenchmarkRunner(arguments.interfaces, arguments.runs, peer_pythons, input_directory, stack)
        return 0 if run_benchmarks(runner, features) else 1


if __name__ == "__main__":
    sys.exit(main())
