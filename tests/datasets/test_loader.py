"""Format detection, and loading real datasets."""

from collections import Counter

import numpy as np
import pytest

import lookonce as lo
from lookonce.datasets.loader import load_dataset
from tests.support.dataset_files import (
    YOLO_BOX_ROW,
    YOLO_DATASET_FILES,
    create_dataset,
    make_coco_document,
    make_voc_xml,
)


@pytest.mark.parametrize(
    ("name", "format_name", "annotation_type", "sample_counts", "annotation_count"),
    [
        ("ants-bees", "folders", "class", {"train": 120}, 120),
        ("bccd", "voc", "box", {"train": 205, "val": 87}, 3943),
        ("camvid-small", "masks", "semantic", {"train": 62}, 0),
        ("coco-eval-val2014", "coco", "mask", {"val": 100}, 839),
        ("coco-val2017", "coco", "mask", {"val": 206}, 1786),
        ("dlib-faces-68", "dlib", "points", {"train": 4}, 18),
        ("dota-sample", "dota", "oriented", {None: 2}, 600),
        ("dota8", "yolo", "oriented", {"train": 4, "val": 4}, 133),
        ("landmark-samples", "coco", "points", {"test": 16}, 28),
        ("mnist-5k", "mnist", "class", {None: 5000}, 5000),
        ("mot15", "mot15", "track", {"train": 866}, 5009),
        ("mot17", "mot17", "track", {"train": 1362}, 18424),
        ("mouse-openfield", "deeplabcut", "points", {None: 92}, 92),
        ("sign-digits", "folders", "class", {None: 300}, 300),
        ("voc-eval/gts/cvat_format", "cvat", "box", {None: 100}, 273),
        ("voc-eval/dets/abs_xyx2y2", "detections", "box", {None: 98}, 452),
    ],
)
def test_load_detects_real_dataset(name, format_name, annotation_type, sample_counts, annotation_count, shared_data):
    dataset = load_dataset(shared_data / name)
    assert dataset.format == format_name
    assert dataset.annotation_types[0] == annotation_type
    assert {issue.issue_type for issue in dataset.issues} <= {"unread field"}
    assert Counter(sample.split for sample in dataset.samples) == sample_counts
    assert sum(len(sample.annotations) for sample in dataset.samples) == annotation_count


def test_coco_cvat_and_voc_copies_have_equal_annotations(shared_data):
    def load_boxes(directory, offset=0):
        samples = load_dataset(shared_data / "voc-eval/gts" / directory).samples
        return sorted(
            (sample.name, row.name, *np.add(row.box, (offset, offset, 0, 0)))
            for sample in samples
            for row in sample.annotations
        )

    # These copies were converted without accounting for VOC's 1-based coordinates.
    assert load_boxes("coco_format_v1") == load_boxes("cvat_format") == load_boxes("pascalvoc_format", offset=1)


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("a.txt", "0 .5 .5 .1 .1\n2.5 .5 .5 .1 .1", r"a.txt, line 2: the class id must be an integer"),
        ("a.txt", "\n0 50 25 20 20", r"a.txt, line 2: 50 looks like pixels"),
        ("a.txt", "0 .5 .5 .1 .1\n0 .5 .5 .1", r"a.txt, line 2: expected a class and 4 numbers, got 3"),
        ("a.txt", "0 .5 .5 .1 .1\n0 .5 nan .1 .1", r"a.txt, line 2: .* must be a number"),
        ("a.txt", "0 .5 .5 .1 .1".encode("utf-16"), "a.txt: the file is not UTF-8"),
        ("a.txt", "cat 0.9 5 5 20 25\ncat 5", r"a.txt, line 2: expected a class, a score and 4 coordinates"),
        ("a.xml", make_voc_xml((1, "x", 5, 5)), r"a.xml, line 4: ymin must be a number"),
        ("a.xml", make_voc_xml()[:-20], r"a.xml, line \d+: the file is not valid XML"),
        (
            "a.xml",
            '<!DOCTYPE a [<!ENTITY e SYSTEM "entity.dat">]>' + make_voc_xml(class_name="&e;"),
            "declares an XML entity",
        ),
        ("a.json", '{"images": [\n{"id"', r"a.json, line 2: the file is not valid UTF-8 JSON"),
        ("a.json", make_coco_document([{"bbox": [1, 2, 3]}]), r"a.json: annotation 1 \(id 0\): bbox must be"),
        ("a.json", make_coco_document([{"bbox": [1, 2, 3, 4], "category_id": 9}]), "category_id 9 is not in"),
    ],
)
def test_invalid_label_error_names_file_line_and_reason(file_name, content, message, tmp_path):
    dataset = create_dataset(tmp_path, {"a.jpg": (100, 50), file_name: content})
    with pytest.raises(lo.SourceError, match=message):
        dataset.require_valid_labels()


@pytest.mark.parametrize(
    "unrelated_files",
    [
        {"labels/train/train1.xml": make_voc_xml()},
        {"hyp.yaml": "lr: 0.1", "changelog.txt": "2024 relabeled", "train2017.txt": "images/train/train1.jpg"},
        {"runs/detect/predict/x.jpg": (9, 9), "runs/detect/predict/labels/x.txt": YOLO_BOX_ROW},
    ],
)
def test_unrelated_files_do_not_change_dataset(unrelated_files, tmp_path):
    dataset = create_dataset(tmp_path, YOLO_DATASET_FILES | unrelated_files).require_valid_labels()
    assert [sample.annotations.counts() for sample in dataset.samples] == [{"cat": 1}] * 4
    assert {issue.issue_type for issue in dataset.issues} <= {"unread label"}


def test_load_rejects_two_label_files_for_one_image(tmp_path):
    document = make_coco_document([{"bbox": [1, 2, 3, 4]}])
    with pytest.raises(lo.UsageError, match=r"several sets of labels, such as .*first\.json and .*second\.json"):
        create_dataset(tmp_path, {"first.json": document, "second.json": document})


def test_load_without_labels_lists_supported_formats(tmp_path):
    with pytest.raises(lo.SourceError, match=r"no labels in a known format.*COCO.*YOLO"):
        create_dataset(tmp_path, {"a.jpg": (9, 9)})
