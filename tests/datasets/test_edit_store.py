"""The stored format of label edits. The app's tests cover how edits are made and applied."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from lookonce.datasets.edit_store import (
    LABEL_LAYERS,
    ClassDefinition,
    ImageEdit,
    begin_read_transaction,
    begin_write_transaction,
)
from lookonce.datasets.file_index import EDIT_STORE_FILENAME
from tests.support.paths import TEST_DATA_DIRECTORY

EDIT = ImageEdit(
    state="labelled",
    rows=[{"name": "cat", "box": [1, 2, 3, 4]}],
    width=40,
    height=30,
    file_size=1234,
    original_digest="0123456789abcdef",
    label_file="labels/a.txt",
)


def read_table(directory, table_name):
    with closing(sqlite3.connect(directory / EDIT_STORE_FILENAME)) as connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(f"SELECT * FROM {table_name}")]


def test_edit_is_stored_in_version_1_columns(tmp_path):
    with begin_write_transaction(tmp_path) as store:
        store.put_edit("shapes", "images/a.jpg", EDIT)
    assert read_table(tmp_path, "pictures") == [
        {
            "layer": "shapes",
            "picture": "images/a.jpg",
            "state": "labelled",
            "rows": '[{"name":"cat","box":[1,2,3,4]}]',
            "width": 40,
            "height": 30,
            "bytes": 1234,
            "original": "0123456789abcdef",
            "label_file": "labels/a.txt",
            "revision": 1,
        }
    ]


def test_updated_class_keeps_its_position(tmp_path):
    with begin_write_transaction(tmp_path) as store:
        store.put_class("shapes", "cat", ClassDefinition("cat"))
        store.put_class("shapes", "dog", ClassDefinition("dog", listed=False))
        store.put_class("shapes", "cat", ClassDefinition("kitten"))
    assert read_table(tmp_path, "classes") == [
        {"layer": "shapes", "key": "cat", "name": "kitten", "skeleton": None, "listed": 1},
        {"layer": "shapes", "key": "dog", "name": "dog", "skeleton": None, "listed": 0},
    ]


def test_version_1_sample_round_trips_through_serializers(tmp_path):
    shutil.copy(TEST_DATA_DIRECTORY / "labels-v1.db", tmp_path / EDIT_STORE_FILENAME)
    copy_directory = tmp_path / "copy"
    copy_directory.mkdir()
    with begin_read_transaction(tmp_path) as source, begin_write_transaction(copy_directory) as target:
        for layer, image_key, _, _ in source.list_changes():
            target.put_edit(layer, image_key, source.get_edit(layer, image_key))
        for layer in LABEL_LAYERS:
            for key, definition in source.get_classes(layer).items():
                target.put_class(layer, key, definition)

    def read_values(directory, table_name):
        return {tuple((row | {"revision": None}).items()) for row in read_table(directory, table_name)}

    for table_name in ("pictures", "classes"):
        assert read_values(copy_directory, table_name) == read_values(tmp_path, table_name) != set()


def test_failed_transaction_saves_nothing(tmp_path):
    with pytest.raises(RuntimeError), begin_write_transaction(tmp_path) as store:
        store.put_edit("shapes", "images/a.jpg", EDIT)
        raise RuntimeError
    with begin_read_transaction(tmp_path) as store:
        assert store.get_edit("shapes", "images/a.jpg") is None
