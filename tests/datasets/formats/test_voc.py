import pytest

from lookonce.datasets.convert import convert_dataset
from tests.support.dataset_files import create_dataset, make_voc_xml


@pytest.fixture
def dataset(tmp_path):
    files = {
        "a.jpg": (10, 10),
        "a.xml": make_voc_xml((1, 1, 10, 10)),
        "b.png": (30, 20),
        "b.XML": make_voc_xml((10.5, 1, 20, 9), size=(0, 0)),
    }
    return create_dataset(tmp_path / "input", files)


def test_read_converts_one_based_coordinates(dataset):
    assert [sample.annotations.boxes.tolist() for sample in dataset.samples] == [[[0, 0, 10, 10]], [[9.5, 0, 20, 9]]]


def test_missing_size_is_read_from_image(dataset):
    assert dataset.samples[1].annotations.width == 30


def test_write_restores_one_based_coordinates(dataset, tmp_path):
    assert convert_dataset(dataset, "voc", tmp_path / "output") == {}
    assert "<xmin>1</xmin>" in (tmp_path / "output/Annotations/a.xml").read_text()
