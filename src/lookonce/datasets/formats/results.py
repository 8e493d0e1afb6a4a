"""lookonce's own result files as a dataset, so that predictions can be evaluated or converted to labels."""

import os
from dataclasses import replace
from pathlib import Path
from typing import override

from lookonce.datasets.builder import DatasetBuilder, make_frame_name
from lookonce.datasets.dataset import BROKEN_LABEL_ISSUE, Dataset, Sample
from lookonce.datasets.file_index import get_stem
from lookonce.datasets.formats.base import DatasetFormat, DatasetSource, LabelFileType
from lookonce.errors import SourceError
from lookonce.io.readers import read
from lookonce.structures.class_names import COCO_IDS_BY_NAME


class ResultsFormat(DatasetFormat):
    """JSON Lines or Parquet files with one result per image or frame."""

    name = "results"
    title = "lookonce results"
    file_type = LabelFileType.RESULTS

    @override
    def detect(self, source: DatasetSource) -> list[str]:
        # Parquet stores arbitrary tables, so it is read as results only if it is passed explicitly.
        suffixes = (".jsonl", ".parquet") if source.file_index.is_file else (".jsonl",)
        return source.file_index.find_files(*suffixes)

    @override
    def read(self, source: DatasetSource, label_files: list[str]) -> Dataset:
        builder = source.create_builder()
        clip_by_source: dict[str, str] = {}
        for file in label_files:
            path = source.file_index.root / file
            try:
                _read_file(builder, path, clip_by_source)
            except SourceError as error:
                # The issue has its own location.
                message = str(error).removeprefix(str(path)).lstrip(",: ")
                builder.add_issue(BROKEN_LABEL_ISSUE, file, message, is_fatal=True)
        dataset = builder.build("results")
        if not set(dataset.classes) <= COCO_IDS_BY_NAME.keys():
            return dataset
        class_ids = {name: class_id for name, class_id in COCO_IDS_BY_NAME.items() if name in dataset.classes}
        return replace(dataset, classes=tuple(class_ids), class_ids=class_ids)


def _read_file(builder: DatasetBuilder, path: Path, clip_by_source: dict[str, str]) -> None:
    for line, (frame, result) in enumerate(read(path), start=1):
        name = frame.source
        clip = None
        frame_index = None
        if frame.time is not None:
            clip = _get_clip_name(frame.source, clip_by_source)
            frame_index = frame.index
            name = make_frame_name(clip, frame_index)
        for class_name, skeleton in result.skeletons.items():
            builder.set_skeleton(class_name, skeleton)
        sample = Sample(
            name=name,
            annotations=result,
            path=_find_media(frame.path or frame.source, path.parent),
            clip=clip,
            frame=frame_index,
            time=frame.time,
            label_file=str(path),
            line_numbers=(line,) * len(result),
        )
        builder.add_sample(sample)


def _get_clip_name(source_name: str, clip_by_source: dict[str, str]) -> str:
    """Name a clip by the stem of its video, or by the full path if another video has that stem."""
    if source_name not in clip_by_source:
        stem = get_stem(source_name)
        clip_by_source[source_name] = source_name if stem in clip_by_source.values() else stem
    return clip_by_source[source_name]


def _find_media(stored_path: str, results_directory: Path) -> Path | None:
    """Resolve a path that is relative to where the model ran: the current directory, or that of the results."""
    for candidate in (Path(stored_path), results_directory / stored_path):
        if os.path.isfile(candidate):  # noqa: PTH113
            return candidate.absolute()
    return None
