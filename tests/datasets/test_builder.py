import pytest

from lookonce.datasets.annotations import ObjectAnnotation
from lookonce.datasets.builder import DatasetBuilder
from lookonce.datasets.dataset import Issue
from lookonce.datasets.file_index import FileIndex
from lookonce.datasets.parsers import LabelError


@pytest.fixture
def builder(tmp_path):
    return DatasetBuilder(FileIndex(tmp_path))


def test_collect_errors_turns_label_error_into_fatal_issue(builder, tmp_path):
    with builder.collect_errors("a.txt", prefix="row: "):
        raise LabelError("x is missing", line=3)
    expected = Issue("broken label", str(tmp_path / "a.txt"), 3, "row: x is missing", is_fatal=True)
    assert builder.build("test").issues == (expected,)


def test_build_appends_undeclared_classes_in_sorted_order(builder):
    annotations = [ObjectAnnotation(name, (0, 0, 5, 5)) for name in ("zebra", "dog", "ant")]
    builder.add_image("a.txt", "a.jpg", None, annotations, (10, 10))
    assert builder.build("test", classes=["dog", "cat"]).classes == ("dog", "cat", "ant", "zebra")


def test_add_sequence_includes_frames_without_annotations(builder):
    annotations_by_frame = {1: [ObjectAnnotation("car", (0, 0, 5, 5), track_id=4)]}
    builder.add_sequence("gt.txt", "road", annotations_by_frame, 3, (10, 10), lambda _: None, fps=10)
    dataset = builder.build("test")
    assert [(sample.name, sample.time, sample.label_count) for sample in dataset.samples] == [
        ("road/000001.jpg", 0, 0),
        ("road/000002.jpg", 0.1, 1),
        ("road/000003.jpg", 0.2, 0),
    ]
    assert dataset.annotation_types == ("track", "box")
