import sys
from pathlib import Path

import numpy as np
import pytest

import lookonce as lo
from lookonce.io.jsonl import encode_result_line
from tests.support.command import run_command
from tests.support.media import load_photo, write_video
from tests.support.paths import TEST_DATA_DIRECTORY

pq = pytest.importorskip("pyarrow.parquet")

PARQUET_SAMPLE = TEST_DATA_DIRECTORY / "results-v1.parquet"
JSONL_SAMPLE = TEST_DATA_DIRECTORY / "results-v1.jsonl"
TWO_ROW_RESULT = lo.Found(width=9, height=9, names=["a", "b"], scores=[0.9, 0.5], boxes=np.ones((2, 4)))


def encode_lines(results):
    return [encode_result_line(frame, result) for frame, result in results]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "r.parquet"


@pytest.fixture
def two_image_table(path):
    lo.save([(lo.Frame(name), TWO_ROW_RESULT) for name in ("1.jpg", "2.jpg")], path)
    return pq.read_table(path)


@pytest.fixture(scope="module")
def clip_path(tmp_path_factory):
    """Three frames of a person, then two with nothing to detect."""
    frames = [load_photo(width=256)] * 3 + [np.zeros((256, 256, 3), np.uint8)] * 2
    return write_video(tmp_path_factory.mktemp("clip") / "clip.mp4", frames)


def test_version_1_sample_opens():
    assert encode_lines(lo.read(PARQUET_SAMPLE)) == encode_lines(lo.read(JSONL_SAMPLE))


@pytest.mark.parametrize(
    ("name", "second_stage", "masks"),
    [("yolox-nano", "face-mesh-v2", None), ("pose-full", None, True), ("hands-full", None, None)],
)
def test_every_model_round_trips_with_one_schema(
    load_model, clip_path, tmp_path, monkeypatch, name, second_stage, masks
):
    monkeypatch.setattr("lookonce.io.parquet._MAX_GROUP_ROWS", 2)
    model = load_model(name, then=second_stage and load_model(second_stage), masks=masks)
    jsonl_path = tmp_path / "r.jsonl"
    parquet_path = tmp_path / "r.PARQUET"

    lo.save(lo.watch([lo.SAMPLE, lo.SAMPLE, clip_path], model), jsonl_path, parquet_path)

    assert encode_lines(lo.read(parquet_path)) == encode_lines(lo.read(jsonl_path))
    parquet_file = pq.ParquetFile(parquet_path)
    assert parquet_file.schema_arrow.equals(pq.read_schema(PARQUET_SAMPLE), check_metadata=True)
    assert parquet_file.num_row_groups > 1
    table = parquet_file.read(["name", "other"])
    assert table["other"].null_count == table.num_rows
    expected_names = [name for _, result in lo.read(jsonl_path) for name in result.names.tolist() or [None]]
    assert table["name"].to_pylist() == expected_names


def test_custom_attributes_round_trip(path):
    attributes = {"yaw": np.array(["far", None], object), "height": np.array([1.5, np.nan]), "size": np.eye(2)}
    result = TWO_ROW_RESULT.replace(scores=[1, np.nan], readings=attributes)
    lo.save([(lo.Frame("a.jpg"), result)], path)
    assert [loaded for _, loaded in lo.read(path)] == [result]


def test_track_and_draw_accept_parquet(load_model, clip_path, path, tmp_path):
    lo.find(clip_path, load_model("yunet"), path, tmp_path / "r.jsonl")
    assert encode_lines(lo.track(path)) == encode_lines(lo.track(tmp_path / "r.jsonl"))
    assert run_command("draw", path, "-o", tmp_path / "drawn.mp4").returncode == 0


def test_filtered_table_is_read(two_image_table, path):
    pq.write_table(two_image_table.take([1, 2, 3]), path)
    assert [result for _, result in lo.read(path)] == [TWO_ROW_RESULT[1:], TWO_ROW_RESULT]


@pytest.mark.parametrize("order", ["ascending", "descending"])
def test_reordered_table_is_rejected(two_image_table, path, order):
    pq.write_table(two_image_table.sort_by([("score", order)]), path)
    with pytest.raises(lo.SourceError, match="out of order"):
        list(lo.read(path))


def test_missing_file_is_rejected(path):
    with pytest.raises(lo.SourceError, match="No such file"):
        list(lo.read(path))


def test_truncated_file_is_rejected(path):
    path.write_bytes(PARQUET_SAMPLE.read_bytes()[:-50])
    with pytest.raises(lo.SourceError, match="not a complete lookonce results file"):
        list(lo.read(path))


def test_missing_column_is_rejected(two_image_table, path):
    pq.write_table(two_image_table.drop_columns("x1"), path)
    with pytest.raises(lo.SourceError, match="no column 'x1'"):
        list(lo.read(path))


def test_newer_version_is_rejected(two_image_table, path):
    pq.write_table(two_image_table.replace_schema_metadata({"lookonce.version": "2"}), path)
    with pytest.raises(lo.SourceError, match="newer lookonce"):
        list(lo.read(path))


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_full_disk_keeps_earlier_file(path, tmp_path, monkeypatch):
    open_path = Path.open

    def open_on_full_disk(self, *arguments, **options):
        return open_path(Path("/dev/full") if arguments == ("wb",) else self, *arguments, **options)

    path.write_text("earlier")
    monkeypatch.setattr(Path, "open", open_on_full_disk)
    with pytest.raises(lo.LookonceError, match="no space left on device"):
        lo.save(lo.read(JSONL_SAMPLE), path)
    assert [child.read_text() for child in tmp_path.iterdir()] == ["earlier"]


def test_missing_pyarrow_fails_before_model_loads(path, monkeypatch):
    import lookonce.io.parquet  # noqa: F401  # It must be in `sys.modules` to be restored.

    monkeypatch.delitem(sys.modules, "lookonce.io.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(lo.UsageError, match=r"lookonce\[cluster\]"):
        lo.find(lo.SAMPLE, "no-such-model", path)
