"""Runs a user's operations on mutated samples. A reader that accepts invalid data fails only when that data is used.

Each operation takes the input path, relative to the sample's directory, and an output directory.
"""

import shutil
import warnings
from contextlib import chdir, closing, suppress
from functools import partial
from pathlib import Path

import lookonce as lo
from lookonce.batch.journal import Journal
from lookonce.datasets.convert import convert_dataset
from lookonce.datasets.formats.registry import WRITABLE_FORMATS
from lookonce.datasets.html_report import render_dataset_report
from lookonce.datasets.loader import load_dataset
from lookonce.datasets.split import split_dataset
from lookonce.datasets.validation import validate_dataset
from lookonce.models.trained.latent_code import LatentCode
from lookonce.replay.saved_results import read_saved_results

#: The sample against which COCO results are evaluated.
_COCO_GROUND_TRUTH_PATH = Path("../coco")


def check_labels(path, output_directory):
    render_dataset_report(validate_dataset(load_dataset(path)))


def split_labels(path, output_directory):
    split_dataset(load_dataset(path).require_valid_labels(), {"train": 0.5, "val": 0.5, "test": 0})


def convert_labels(path, output_directory, *, format_name):
    convert_dataset(load_dataset(path).require_valid_labels(), format_name, output_directory / "converted")


def evaluate_predictions(path, output_directory, *, ground_truth_path=None, write_report=False):
    """Evaluate every annotation type of `ground_truth_path`, which defaults to `path` itself."""
    ground_truth_path = ground_truth_path or path
    for annotation_type in load_dataset(ground_truth_path).annotation_types:
        # The predictions may lack this annotation type.
        with suppress(lo.UsageError):
            scores = lo.evaluate(ground_truth_path, path, kind=annotation_type)
            if write_report:
                scores.report(output_directory / "report.html")


def save_results(path, output_directory):
    output_paths = [output_directory / f"results{suffix}" for suffix in (".jsonl", ".csv", ".json", ".txt")]
    lo.save(read_saved_results(path), *output_paths)


def track_results(path, output_directory):
    # The results of still images have no timestamps.
    fps = 10 if Path.cwd().name.startswith("image-") else None
    lo.save(lo.track(path, fps=fps), output_directory / "tracks.csv")


def track_results_offline(path, output_directory):
    lo.save(lo.track(path, offline=True), output_directory / "tracks.jsonl")


def count_results(path, output_directory):
    lo.count(path, line=(18, 0, 18, 30), zone=(0, 0, 20, 30)).save(output_directory / "events.csv")


def draw_results(path, output_directory):
    lo.save(read_saved_results(path), output_directory / "annotated", trails=1)


def replay_journal(path, output_directory):
    with closing(Journal(path)) as journal:
        for run in journal.runs:
            for attempt_id in run.finished_sources:
                list(journal.read_results(attempt_id))


def read_latent_code(path, output_directory):
    return LatentCode.from_bytes(path.read_bytes()).numbers


DATASET_OPERATIONS = {
    "check": check_labels,
    "split": split_labels,
    "evaluate": evaluate_predictions,
    **{f"to-{name}": partial(convert_labels, format_name=name) for name in WRITABLE_FORMATS},
}
COCO_RESULT_OPERATIONS = {
    "evaluate": partial(evaluate_predictions, ground_truth_path=_COCO_GROUND_TRUTH_PATH),
    "report": partial(evaluate_predictions, ground_truth_path=_COCO_GROUND_TRUTH_PATH, write_report=True),
    "to-coco": DATASET_OPERATIONS["to-coco"],
}
SAVED_RESULT_OPERATIONS = {
    "save": save_results,
    "track": track_results,
    "track-offline": track_results_offline,
    "count": count_results,
    "draw": draw_results,
    **{name: DATASET_OPERATIONS[name] for name in ("check", "evaluate", "to-yolo", "to-coco")},
}
_OPERATIONS_BY_INPUT = {
    ".": DATASET_OPERATIONS,
    "results.json": COCO_RESULT_OPERATIONS,
    "results.jsonl": SAVED_RESULT_OPERATIONS,
    "results.parquet": SAVED_RESULT_OPERATIONS,
    "results.txt": SAVED_RESULT_OPERATIONS,
    "results.progress": {"resume": replay_journal},
    "results.code": {"read": read_latent_code},
}


class FuzzHarness:
    """Writes each of `samples`, a mapping from file names to bytes, to its own directory in `root`."""

    def __init__(self, root, samples):
        self.root = root
        self.samples = samples
        for sample_name, files in samples.items():
            for filename, content in files.items():
                path = root / sample_name / filename
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)

    def list_targets(self, sample_names):
        """Return the (sample name, file name) pairs to mutate. JPEG decoders have fuzzers of their own."""
        return [
            (sample_name, filename)
            for sample_name in sample_names
            for filename in self.samples[sample_name]
            if not filename.endswith(".jpg")
        ]

    def get_input_name(self, sample_name):
        """Return the path that a user would pass: the sample's results file, or else its directory."""
        return next((filename for filename in self.samples[sample_name] if filename.startswith("results.")), ".")

    def get_operations(self, sample_name):
        return _OPERATIONS_BY_INPUT[self.get_input_name(sample_name)]

    def run_operation(self, sample_name, filename, content, operation_name):
        """Run an operation on a sample whose file `filename` is temporarily replaced with `content`.

        Returns:
            The `LookonceError` that rejected the input, or None. Any other exception propagates.
        """
        operation = self.get_operations(sample_name)[operation_name]
        sample_directory = self.root / sample_name
        output_directory = self.root / "output"
        (sample_directory / filename).write_bytes(content)
        try:
            # An arithmetic overflow would lead to a wrong result.
            with chdir(sample_directory), warnings.catch_warnings(action="error", category=RuntimeWarning):
                operation(Path(self.get_input_name(sample_name)), output_directory)
        except lo.LookonceError as error:
            return error
        finally:
            (sample_directory / filename).write_bytes(self.samples[sample_name][filename])
            shutil.rmtree(output_directory, ignore_errors=True)
        return None
