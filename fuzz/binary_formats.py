"""Samples and mutations of the binary formats: Parquet results, label edits, progress files and latent codes.

The samples come from lookonce's own writers or from tests/data. Most mutations keep the container valid.
"""

import io
import json
import sqlite3
import struct
import tempfile
from binascii import crc_hqx
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from mutations import VALUES, mutate_json
from samples import IMAGE_RESULTS_JSONL, JPEG, VIDEO_RESULTS_JSONL

import lookonce as lo
from lookonce.datasets.file_index import EDIT_STORE_FILENAME
from lookonce.models.trained.latent_code import LatentCode

TEST_DATA_DIRECTORY = Path(__file__).parents[1] / "tests/data"

_BYTE_MUTATION_PROBABILITY = 0.3
_COLUMN_TYPE_MUTATION_PROBABILITY = 0.3
_JSON_MUTATION_PROBABILITY = 0.9
#: The column that holds JSON in each table of the edit store.
_JSON_COLUMNS = {"pictures": "rows", "classes": "skeleton"}
_JSON_COLUMN_WEIGHT = 8
_CODE_CHECKSUM = struct.Struct("<H")


def _convert_to_parquet(jsonl):
    with tempfile.TemporaryDirectory() as directory:
        jsonl_path = Path(directory, "results.jsonl")
        parquet_path = Path(directory, "results.parquet")
        jsonl_path.write_text(jsonl)
        lo.save(lo.read(jsonl_path), parquet_path)
        return parquet_path.read_bytes()


BINARY_SAMPLES = {
    "image-parquet": {"a.jpg": JPEG, "b.jpg": JPEG, "results.parquet": _convert_to_parquet(IMAGE_RESULTS_JSONL)},
    "video-parquet": {"a.jpg": JPEG, "results.parquet": _convert_to_parquet(VIDEO_RESULTS_JSONL)},
    "edits": {
        **{f"images/{index}.jpg": JPEG for index in range(4)},
        EDIT_STORE_FILENAME: (TEST_DATA_DIRECTORY / "labels-v1.db").read_bytes(),
    },
    "progress": {"results.progress": (TEST_DATA_DIRECTORY / "progress-v1").read_bytes()},
    "code": {"results.code": bytes(LatentCode("0123abcd", 40, 30, bytes(range(16)), 3.5))},
}


def mutate_binary_file(filename, content, rng):
    """Return `content` with one mutation inside its container.

    Raises:
        ValueError: If the caller should mutate raw bytes instead. This is always so for a progress file, which gets
            only the corruption that its checksums are meant to detect.
    """
    mutators = {".parquet": _mutate_parquet, ".db": _mutate_edit_store, ".code": _mutate_latent_code}
    mutator = mutators.get(Path(filename).suffix)
    if mutator is None or rng.random() < _BYTE_MUTATION_PROBABILITY:
        raise ValueError(f"No structured mutation was chosen for {filename}.")
    try:
        return mutator(content, rng)
    except (pa.ArrowException, sqlite3.Error, OSError, TypeError, LookupError, OverflowError) as error:
        raise ValueError(f"{filename} cannot store the mutation.") from error


def _mutate_parquet(content, rng):
    table = pq.read_table(io.BytesIO(content), use_threads=False)
    if rng.random() < _COLUMN_TYPE_MUTATION_PROBABILITY:
        # Another program that rewrites the file can change a column's type.
        column_name = rng.choice(table.column_names)
        table = table.drop_columns(column_name).append_column(column_name, [[rng.choice(VALUES)] * len(table)])
    else:
        rows = [{key: value for key, value in row.items() if value is not None} for row in table.to_pylist()]
        table = pa.Table.from_pylist(mutate_json(rows, rng), table.schema)
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


def _mutate_edit_store(content, rng):
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        connection.deserialize(content)
        table_name = rng.choice(["pictures", "pictures", "classes"])
        json_column = _JSON_COLUMNS[table_name]
        cursor = connection.execute(f"SELECT rowid, * FROM {table_name}")
        row_id, *values = rng.choice(cursor.fetchall())
        row = dict(zip([description[0] for description in cursor.description[1:]], values, strict=True))
        column = rng.choice([*row, *[json_column] * _JSON_COLUMN_WEIGHT])
        if column == json_column and rng.random() < _JSON_MUTATION_PROBABILITY:
            value = json.dumps(mutate_json(json.loads(row[column]), rng))
        else:
            value = rng.choice(VALUES)
        connection.execute(f"UPDATE {table_name} SET {column} = ? WHERE rowid = ?", [value, row_id])
        return connection.serialize()


def _mutate_latent_code(content, rng):
    """Change one byte of the payload, sometimes truncate it, and append a valid checksum."""
    full_length = len(content) - _CODE_CHECKSUM.size
    payload = bytearray(content[: rng.choice([full_length, full_length, rng.randrange(len(content))])])
    payload[rng.randrange(len(payload))] = rng.choice([0, 1, 127, 255])
    return bytes(payload) + _CODE_CHECKSUM.pack(crc_hqx(payload, 0))
