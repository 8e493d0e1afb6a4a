"""What `encode` and `decode` share: one output file per input file, and a report of sizes and reconstruction error."""

import argparse
import json
import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lookonce.cli.console import FailureLog, format_count, log_failure_count, logger, print_table
from lookonce.errors import SourceError, UsageError
from lookonce.io.output_paths import check_output_path, is_directory_output
from lookonce.media.sources import Source
from lookonce.models.factory import get_model
from lookonce.models.model_files import is_model_file
from lookonce.models.trained.autoencoder import Autoencoder
from lookonce.models.trained.latent_code import LatentCode
from lookonce.system.filesystem import (
    atomic_write_path,
    expand_user_path,
    format_path,
    get_distinct_stems,
    get_file_id,
    relativize_to_common_directory,
)
from lookonce.system.progress import create_progress_bar

#: Keeps the PSNR of a perfect reconstruction finite.
_MIN_RMSE = 0.01


class CodecOperation(NamedTuple):
    #: "encode" or "decode".
    name: str
    output_suffix: str
    #: Returns the latent code of an input file, and the content of its output file.
    convert: Callable[[Autoencoder, Path], tuple[LatentCode, bytes]]


def add_codec_arguments(
    parser: argparse.ArgumentParser, source_metavar: str, source_help: str, output_help: str
) -> None:
    parser.add_argument("model", metavar="MODEL", help="the directory of a model trained with --task autoencoder")
    parser.add_argument("sources", metavar=source_metavar, nargs="+", help=source_help)
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help=output_help)
    parser.add_argument("--overwrite", action="store_true", help="replace existing outputs")
    parser.add_argument("--json", action="store_true", help="print total and per-file sizes and errors as JSON")


def convert_files(operation: CodecOperation, sources: Sequence[Source], arguments: argparse.Namespace) -> bool:
    """Apply `operation` to each source, and return whether all succeeded."""
    model = get_model(arguments.model) if is_model_file(arguments.model) else None
    if model is None or not isinstance(autoencoder := model.predictor, Autoencoder):
        raise UsageError(f"{arguments.model} is not the directory of a model that was trained with --task autoencoder.")
    root_directories = {source.path: source.root_directory or source.path.parent for source in sources if source.path}
    output_paths = _get_output_paths(root_directories, arguments.output, operation.output_suffix)
    _check_output_paths(output_paths, list(root_directories), arguments.overwrite)

    failures = FailureLog()
    for source in sources:
        if not source.path:
            failures.add(source.value)
    file_reports = []
    with create_progress_bar(operation.name, len(output_paths), " files") as progress_bar:
        for input_path, output_path in zip(root_directories, output_paths, strict=True):
            progress_bar.update()
            try:
                code, content = operation.convert(autoencoder, input_path)
            except SourceError as error:
                failures.add(error)
                continue
            with atomic_write_path(output_path) as temp_path:
                temp_path.write_bytes(content)
            file_reports.append(
                {
                    "source": format_path(input_path),
                    "output": format_path(output_path),
                    "pixel_bytes": code.width * code.height * autoencoder.shape[0],
                    "code_bytes": len(bytes(code)),
                    "error": code.error,
                }
            )

    if file_reports:
        _print_report(model.name, file_reports, arguments.json)
        image_count = format_count(len(file_reports), "image")
        logger.info(f"{model.name} {operation.name}d {image_count}. Wrote {arguments.output}")
    log_failure_count(failures.count, len(sources), "files")
    return not failures.count


def _get_output_paths(root_directories: dict[Path, Path], output: str, suffix: str) -> list[Path]:
    """Return one output path per input file. `root_directories` maps each input to the directory it was listed from."""
    if output in ("", "-"):
        raise UsageError(f"The output needs a name, such as out{os.sep}")
    output_path = expand_user_path(output)
    if not is_directory_output(output):
        if output_path.suffix.lower() != suffix or len(root_directories) > 1:
            raise UsageError(
                f"The output must be a directory (-o out{os.sep}), or a {suffix} for one image, got {output}"
            )
        return [output_path] * len(root_directories)

    paths = [output_path / path for path in relativize_to_common_directory(list(root_directories.items()))]
    return [path.with_name(stem + suffix) for path, stem in zip(paths, get_distinct_stems(paths), strict=True)]


def _check_output_paths(output_paths: Sequence[Path], input_paths: Sequence[Path], overwrite: bool) -> None:
    input_file_ids = set(map(get_file_id, input_paths))
    use_counts = Counter(map(str, output_paths))
    for path in output_paths:
        check_output_path(path, input_file_ids)
        if use_counts[str(path)] > 1:
            raise UsageError(f"{path} would be written twice")
        if path.exists() and not overwrite:
            raise UsageError(f"{path} already exists. Choose another output, or pass --overwrite.")


def _print_report(model_name: str, file_reports: list[dict[str, Any]], as_json: bool) -> None:
    pixel_bytes = sum(report["pixel_bytes"] for report in file_reports)
    code_bytes = sum(report["code_bytes"] for report in file_reports)
    rmse = math.sqrt(sum(report["error"] ** 2 for report in file_reports) / len(file_reports))
    psnr = 20 * math.log10(255 / max(rmse, _MIN_RMSE))
    if as_json:
        totals = {"pixel_bytes": pixel_bytes, "code_bytes": code_bytes, "error": round(rmse, 2), "psnr": round(psnr, 2)}
        print(json.dumps({"model": model_name, "pictures": len(file_reports), **totals, "files": file_reports}))
        return
    header = ["images", "pixel bytes", "code bytes", "compression ratio", "RMSE", "PSNR in dB"]
    print_table([header, [len(file_reports), pixel_bytes, code_bytes, pixel_bytes / code_bytes, rmse, psnr]])
