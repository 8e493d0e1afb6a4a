"""Fuzz the readers of labels and results with atheris.

    python fuzz/run.py DIRECTORY [SECONDS] [SAMPLE...]

DIRECTORY keeps the corpus between runs. Its findings/ gets one file for each source line that failed. A finding is any
exception other than a LookonceError, an arithmetic warning, or an input that takes over 5 seconds or 2 GB.
"""

import argparse
import logging
import random
import resource
import signal
import sys
import traceback
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import atheris

with atheris.instrument_imports(include=["lookonce"], enable_loader_override=False):
    import lookonce.batch.journal
    import lookonce.datasets.loader
    import lookonce.evaluation.coco_results
    import lookonce.io.parquet
    import lookonce.replay.saved_results

from binary_formats import BINARY_SAMPLES, mutate_binary_file
from harness import FuzzHarness
from mutations import mutate_text_file
from samples import SAMPLES

from lookonce.datasets import builder
from lookonce.media import images
from lookonce.structures import limits

PACKAGE_DIRECTORY = Path(lookonce.__file__).parent
TIMEOUT_CPU_SECONDS = 5
MAX_MEMORY_BYTES = 2 << 30
#: How often a mutation starts from an original sample. Otherwise the few large samples would dominate the corpus.
RESTART_PROBABILITY = 0.3
STRUCTURED_MUTATION_PROBABILITY = 0.9


class CpuTimeout(BaseException):
    """Not an `Exception`, so that no reader can catch it."""


class FuzzInput(NamedTuple):
    """Serialized as a line with the three names, followed by `content`."""

    sample_name: str
    filename: str
    operation_name: str
    content: bytes

    @classmethod
    def from_bytes(cls, data):
        header, _, content = data.partition(b"\n")
        sample_name, filename, operation_name = header.decode().split()
        return cls(sample_name, filename, operation_name, content)

    def to_bytes(self):
        return f"{self.sample_name} {self.filename} {self.operation_name}\n".encode() + self.content


def raise_timeout(signal_number, frame):
    raise CpuTimeout


@contextmanager
def limit_cpu_time(seconds):
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


class Fuzzer:
    def __init__(self, harness, sample_names, findings_directory):
        self._harness = harness
        self._findings_directory = findings_directory
        self.seed_inputs = []
        for sample_name, filename in harness.list_targets(sample_names):
            operation_name = next(iter(harness.get_operations(sample_name)))
            content = harness.samples[sample_name][filename]
            self.seed_inputs.append(FuzzInput(sample_name, filename, operation_name, content))

    def mutate_input(self, data, max_size, seed):
        rng = random.Random(seed)
        should_restart = not data or rng.random() < RESTART_PROBABILITY
        sample_name, filename, _, content = (
            rng.choice(self.seed_inputs) if should_restart else FuzzInput.from_bytes(data)
        )
        mutate_file = mutate_binary_file if sample_name in BINARY_SAMPLES else mutate_text_file
        for _ in range(rng.choice([1, 1, 2, 3])):
            if rng.random() < STRUCTURED_MUTATION_PROBABILITY:
                try:
                    content = mutate_file(filename, content, rng)
                except ValueError, RecursionError:
                    content = atheris.Mutate(content, max_size)
            else:
                content = atheris.Mutate(content, max_size)
        operation_name = rng.choice(list(self._harness.get_operations(sample_name)))
        return FuzzInput(sample_name, filename, operation_name, content).to_bytes()[:max_size]

    def run_input(self, data):
        """Run one input. A failure is recorded and does not stop the run, so that one run can find many."""
        # libFuzzer also passes inputs of its own that have no header, such as the empty one.
        if data.count(b" ") < 2:
            return
        sample_name, filename, operation_name, content = FuzzInput.from_bytes(data)
        try:
            with limit_cpu_time(TIMEOUT_CPU_SECONDS):
                self._harness.run_operation(sample_name, filename, content, operation_name)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self._record_finding(data, error)

    def _record_finding(self, data, error):
        frames = traceback.extract_tb(error.__traceback__)
        frame = next(frame for frame in reversed(frames) if Path(frame.filename).is_relative_to(PACKAGE_DIRECTORY))
        path = self._findings_directory / f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}.txt"
        if not path.exists():
            path.write_text(f"{data!r}\n{''.join(traceback.format_exception(error))}", "utf-8", "backslashreplace")


def set_limits():
    # Inputs near the real size limits are legitimately slow, and would be reported as timeouts.
    builder.MAX_UNLABELED_FRAMES = 100
    limits.MAX_MASK_PIXELS = 10**6
    images.MAX_PIXELS = 10**6
    signal.signal(signal.SIGPROF, raise_timeout)
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))


def main():
    samples = SAMPLES | BINARY_SAMPLES
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    parser.add_argument("seconds", type=int, nargs="?", default=60, metavar="SECONDS", help="default: %(default)s")
    parser.add_argument("samples", nargs="*", choices=list(samples), metavar="SAMPLE", help="any of: %(choices)s")
    arguments = parser.parse_args()
    root = arguments.directory.absolute()
    corpus_directory = root / "corpus"
    findings_directory = root / "findings"
    for directory in (corpus_directory, findings_directory):
        directory.mkdir(parents=True, exist_ok=True)
    fuzzer = Fuzzer(FuzzHarness(root / "samples", samples), arguments.samples or samples, findings_directory)
    for index, seed_input in enumerate(fuzzer.seed_inputs):
        (corpus_directory / f"seed-{index}").write_bytes(seed_input.to_bytes())
    logging.disable()
    set_limits()
    libfuzzer_arguments = [
        sys.argv[0],
        f"-max_total_time={arguments.seconds}",
        "-max_len=65536",
        "-timeout=120",
        "-mutate_depth=2",
        f"-artifact_prefix={findings_directory}/",
        str(corpus_directory),
    ]
    atheris.Setup(libfuzzer_arguments, fuzzer.run_input, custom_mutator=fuzzer.mutate_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
