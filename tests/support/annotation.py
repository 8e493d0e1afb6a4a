"""Creates small datasets, and edits them as the Label page does."""

import json
from contextlib import contextmanager

from PIL import Image

from lookonce.datasets.edit_store import begin_write_transaction
from lookonce.datasets.file_index import EDIT_STORE_FILENAME
from lookonce.datasets.loader import create_file_index, load_dataset
from lookonce.server.annotation.classes import ClassEditor
from lookonce.server.annotation.dataset_index import DatasetIndex
from lookonce.server.annotation.labels import read_labels, save_labels
from lookonce.server.annotation.overview import read_overview
from lookonce.server.schemas.annotation import SaveLabelsRequest
from tests.support.media import make_noise_images

CAT_LABEL = {"name": "cat", "box": [4, 6, 30, 40]}


def write_images(directory, count=4):
    """Write 64x48 noise images named 0.jpg, 1.jpg and so on, and return `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(make_noise_images(count)):
        Image.fromarray(image).save(directory / f"{index}.jpg")
    return directory


def write_yolo_dataset(directory):
    """Write two images with a cat, one with an empty label file, and one without a label file."""
    write_images(directory / "images")
    (directory / "labels").mkdir()
    cat_line = "0 0.5 0.5 0.5 0.5\n"
    for index, text in enumerate([cat_line, cat_line, ""]):
        (directory / f"labels/{index}.txt").write_text(text)
    (directory / "data.yaml").write_text("names: [cat, bird]")
    return directory


def index_dataset(path):
    return DatasetIndex(create_file_index(path))


def get_image_labels(path, key):
    return read_labels(index_dataset(path), "shapes", key)


def get_state_letters(path):
    return read_overview(index_dataset(path), None)["states"]


def save_rows(dataset, key, rows, state="unseen", layer="shapes", **overrides):
    """Replace an image's labels. `dataset` is a path or a `DatasetIndex`, and `overrides` change the request."""
    index = dataset if isinstance(dataset, DatasetIndex) else index_dataset(dataset)
    body = read_labels(index, layer, key) | {"rows": rows, "state": state} | overrides
    request = SaveLabelsRequest.model_validate(json.loads(json.dumps(body)))
    return save_labels(index, layer, key, request)


@contextmanager
def edit_classes(path):
    """Yield a `ClassEditor` whose changes are committed at the end of the block."""
    index = index_dataset(path)
    with begin_write_transaction(index.edit_directory) as store:
        yield ClassEditor(index.get_layer("shapes").dataset, store)


def load_class_names(path, **load_options):
    """Return the class name of each label, by image name, as `load_dataset` reads them."""
    return {sample.name: sample.annotations.names.tolist() for sample in load_dataset(path, **load_options).samples}


def load_issue_types(path):
    return sorted(issue.issue_type for issue in load_dataset(path).issues)


def read_original_files(directory):
    """Return the content of every file but the edit store, by path."""
    paths = [path for path in directory.rglob("*") if path.is_file() and path.name != EDIT_STORE_FILENAME]
    return {path: path.read_bytes() for path in paths}
