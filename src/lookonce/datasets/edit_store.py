"""The SQLite file in which the app stores label edits. It is in the dataset directory; label files are never modified.

A committed transaction is durable, and any number of processes can share the file. The table and column names are a
stored format: only the SQL and the serializers in this module refer to them.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import orjson

from lookonce.datasets.file_index import EDIT_STORE_FILENAME
from lookonce.errors import SourceError
from lookonce.structures.limits import MALFORMED_DATA_ERRORS
from lookonce.structures.serialization import skeleton_from_json, skeleton_to_json
from lookonce.structures.skeletons import Skeleton

SCHEMA_VERSION = 1

#: Objects and image-level classes are labeled independently.
LabelLayer = Literal["shapes", "class"]
LABEL_LAYERS: tuple[LabelLayer, ...] = get_args(LabelLayer)
LabelState = Literal["unseen", "proposed", "labelled", "empty"]
LABEL_STATES: tuple[LabelState, ...] = get_args(LabelState)
#: Annotations as JSON objects. See `lookonce.datasets.label_rows`.
LabelRows = list[dict[str, Any]]

_LOCK_TIMEOUT_SECONDS = 30
_SCHEMA_STATEMENTS = (
    """CREATE TABLE pictures (layer TEXT, picture TEXT, state TEXT, rows TEXT, width INTEGER, height INTEGER,
    bytes INTEGER, original TEXT, label_file TEXT, revision INTEGER, PRIMARY KEY (layer, picture))""",
    "CREATE INDEX changes ON pictures (revision, layer, picture, state)",
    "CREATE TABLE classes (layer TEXT, key TEXT, name TEXT, skeleton TEXT, listed INTEGER, PRIMARY KEY (layer, key))",
    "CREATE TABLE clock AS SELECT 0 AS revision",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)


class ImageEdit(NamedTuple):
    """All labels of one image in one layer. They replace the original labels.

    `file_size`, `original_digest` and `label_file` describe the original at the time of the edit, so that later changes
    are detected.

    Attributes:
        state: The labeling state, or None if the edit was reverted and the original labels apply.
        rows: The annotations. Their "name" is a class key, not a display name.
        width: The image width in pixels.
        height: The image height in pixels.
        file_size: The size of the image file in bytes.
        original_digest: The digest of the original labels.
        label_file: The key of the file that contained the original labels.
        revision: The revision of the store at which the edit was saved.
    """

    state: LabelState | None
    rows: LabelRows
    width: int
    height: int
    file_size: int | None
    original_digest: str
    label_file: str | None
    revision: int = 0


class ClassDefinition(NamedTuple):
    """A class that was added or changed in the app. Rows refer to it by key, its first name, so renaming is cheap.

    Attributes:
        name: The current name.
        skeleton: The keypoint definition, if there is one.
        listed: False for a class that only a model has proposed.
    """

    name: str
    skeleton: Skeleton | None = None
    listed: bool = True


class EditStore:
    """The edits within one transaction. Use `begin_read_transaction` or `begin_write_transaction` to get one.

    Images are identified by the keys of `EditKeyResolver`.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    @property
    def revision(self) -> int:
        """A counter that every change increments. It is 0 for a dataset that was never edited."""
        return self._connection.execute("SELECT revision FROM clock").fetchone()["revision"]

    def list_changes(self, since: int = 0) -> list[tuple[LabelLayer, str, LabelState | None, int]]:
        """Return the layer, image key, state and revision of every edit after the revision `since`, oldest first."""
        query = "SELECT layer, picture, state, revision FROM pictures WHERE revision > ? ORDER BY revision"
        return list(map(tuple, self._connection.execute(query, [since])))

    def has_edits_under(self, key_prefix: str) -> bool:
        """Return whether the key of an edited image, or that of its label file, starts with `key_prefix`."""
        query = "SELECT 1 FROM pictures WHERE state IS NOT NULL AND 1 IN (instr(picture, ?), instr(label_file, ?))"
        return self._connection.execute(query, [key_prefix, key_prefix]).fetchone() is not None

    def get_edit(self, layer: LabelLayer, image_key: str) -> ImageEdit | None:
        """Return the edit of one image, including a reverted one, or None if the image was never edited."""
        query = "SELECT * FROM pictures WHERE layer = ? AND picture = ?"
        row = self._connection.execute(query, [layer, image_key]).fetchone()
        return None if row is None else _deserialize_edit(row)

    def get_edits(self, layer: LabelLayer) -> dict[str, ImageEdit]:
        """Return the edits that are not reverted, by image key."""
        rows = self._connection.execute("SELECT * FROM pictures WHERE layer = ? AND state IS NOT NULL", [layer])
        return {row["picture"]: _deserialize_edit(row) for row in rows}

    def put_edit(self, layer: LabelLayer, image_key: str, edit: ImageEdit) -> None:
        """Insert or replace the edit of one image. It gets a new revision; `edit.revision` is ignored."""
        self._connection.execute(
            "REPLACE INTO pictures (layer, picture, state, rows, width, height, bytes, original, label_file, revision) "
            "VALUES (:layer, :picture, :state, :rows, :width, :height, :bytes, :original, :label_file, :revision)",
            {"layer": layer, "picture": image_key, "revision": self._increment_revision(), **_serialize_edit(edit)},
        )

    def get_classes(self, layer: LabelLayer) -> dict[str, ClassDefinition]:
        """Return the class definitions by key, in order of creation."""
        query = "SELECT key, name, skeleton, listed FROM classes WHERE layer = ? ORDER BY rowid"
        return {row["key"]: _deserialize_class(row) for row in self._connection.execute(query, [layer])}

    def put_class(self, layer: LabelLayer, key: str, definition: ClassDefinition | None) -> None:
        """Insert or update the class `key`, or delete it if `definition` is None."""
        self._increment_revision()
        if definition is None:
            self._connection.execute("DELETE FROM classes WHERE layer = ? AND key = ?", [layer, key])
            return
        # An upsert, unlike REPLACE, keeps the rowid and therefore the order of the classes.
        self._connection.execute(
            "INSERT INTO classes (layer, key, name, skeleton, listed) VALUES (:layer, :key, :name, :skeleton, :listed) "
            "ON CONFLICT (layer, key) DO UPDATE SET name = :name, skeleton = :skeleton, listed = :listed",
            {"layer": layer, "key": key, **_serialize_class(definition)},
        )

    def _increment_revision(self) -> int:
        self._connection.execute("UPDATE clock SET revision = revision + 1")
        return self.revision


@contextmanager
def begin_read_transaction(directory: Path) -> Iterator[EditStore]:
    """Yield a consistent snapshot of the edits in `directory`. If it has no store, none is created.

    Raises:
        SourceError: If the store is damaged or has a newer format version.
    """
    with _open_transaction(directory / EDIT_STORE_FILENAME, is_write=False) as connection:
        yield EditStore(connection)


@contextmanager
def begin_write_transaction(directory: Path) -> Iterator[EditStore]:
    """Yield the store of `directory` with a write lock. The changes are committed unless the block raises.

    Raises:
        SourceError: If the store is read-only, is damaged, or has a newer format version.
    """
    if reason := get_read_only_reason(directory):
        raise SourceError(reason)
    with _open_transaction(directory / EDIT_STORE_FILENAME, is_write=True) as connection:
        yield EditStore(connection)
        connection.execute("COMMIT")


def get_read_only_reason(directory: Path) -> str | None:
    """Return why edits cannot be saved in `directory`, or None if no reason is known without trying."""
    store_path = directory / EDIT_STORE_FILENAME
    # The target of a symlink could be any file, or one that several copies of the dataset share.
    if store_path.is_symlink():
        return f"Labels cannot be saved through a link, and {EDIT_STORE_FILENAME} is one. Replace it with a copy."
    if any(path.exists() and not os.access(path, os.W_OK) for path in (directory, store_path)):
        return (
            f"Labels cannot be saved, because the dataset directory or its {EDIT_STORE_FILENAME} is read-only. "
            "Serve a writable copy."
        )
    return None


@contextmanager
def _open_transaction(path: Path, *, is_write: bool) -> Iterator[sqlite3.Connection]:
    # A process that is killed during the first edit leaves an empty file.
    uses_file = is_write or (path.exists() and path.stat().st_size > 0)
    database = path if uses_file else ":memory:"
    begin_statement = "BEGIN IMMEDIATE" if is_write else "BEGIN"
    try:
        with closing(sqlite3.connect(database, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)) as connection:
            connection.row_factory = sqlite3.Row
            # Unlike WAL, the default rollback journal leaves one file to copy and works on network drives.
            connection.executescript(f"PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; {begin_statement}")
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > SCHEMA_VERSION:
                raise SourceError(f"{path} has the format version {version}, which requires a newer lookonce.")
            if version == 0:
                for statement in _SCHEMA_STATEMENTS:
                    connection.execute(statement)
            yield connection
    except (sqlite3.Error, orjson.JSONDecodeError) as error:
        raise SourceError(f"{path}: the edits cannot be {'saved' if is_write else 'read'} ({error})") from error


def _serialize_edit(edit: ImageEdit) -> dict[str, Any]:
    return {
        "state": edit.state,
        "rows": orjson.dumps(edit.rows).decode(),
        "width": edit.width,
        "height": edit.height,
        "bytes": edit.file_size,
        "original": edit.original_digest,
        "label_file": edit.label_file,
    }


def _deserialize_edit(row: sqlite3.Row) -> ImageEdit:
    label_rows = orjson.loads(row["rows"])
    has_valid_rows = isinstance(label_rows, list) and all(
        isinstance(label_row, dict) and isinstance(label_row.get("name"), str) for label_row in label_rows
    )
    if not has_valid_rows or row["state"] not in (*LABEL_STATES, None):
        raise sqlite3.DataError(f"the labels of {row['picture']!r} are damaged")
    return ImageEdit(
        state=row["state"],
        rows=label_rows,
        width=row["width"],
        height=row["height"],
        file_size=row["bytes"],
        original_digest=row["original"],
        label_file=row["label_file"],
        revision=row["revision"],
    )


def _serialize_class(definition: ClassDefinition) -> dict[str, Any]:
    skeleton = orjson.dumps(skeleton_to_json(definition.skeleton)).decode() if definition.skeleton else None
    return {"name": definition.name, "skeleton": skeleton, "listed": definition.listed}


def _deserialize_class(row: sqlite3.Row) -> ClassDefinition:
    if not isinstance(row["name"], str):
        raise sqlite3.DataError(f"the name of the class {row['key']!r} is not text")
    try:
        skeleton = skeleton_from_json(orjson.loads(row["skeleton"])) if row["skeleton"] else None
    except MALFORMED_DATA_ERRORS as error:
        raise sqlite3.DataError(f"the skeleton of the class {row['key']!r} is damaged: {error}") from error
    return ClassDefinition(name=row["name"], skeleton=skeleton, listed=bool(row["listed"]))
