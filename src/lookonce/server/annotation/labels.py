"""Reads and saves the labels of one image, with optimistic concurrency: a save names the revision that it replaces."""

from http import HTTPStatus

from lookonce.datasets.edit_overlay import find_stale_edit_issues, get_image_file_size
from lookonce.datasets.edit_store import (
    EditStore,
    ImageEdit,
    LabelLayer,
    LabelRows,
    LabelState,
    begin_read_transaction,
    begin_write_transaction,
    get_read_only_reason,
)
from lookonce.datasets.label_rows import compute_rows_digest, get_label_state, sample_to_rows
from lookonce.errors import UsageError
from lookonce.server.annotation.classes import ClassEditor
from lookonce.server.annotation.dataset_index import DatasetIndex
from lookonce.server.annotation.images import get_sample_size
from lookonce.server.annotation.overview import MAX_REPORTED_ERRORS
from lookonce.server.annotation.validation import validate_rows
from lookonce.server.errors import HttpError
from lookonce.server.schemas.annotation import ImageLabels, LabelSnapshot, SaveLabelsRequest

#: How `load_dataset` treats an image in each of these states while the dataset has no edits.
_UNEDITED_DATASET_WARNINGS = {
    "unseen": "This image has no label file, so it counts as empty until the first edit of this dataset.",
    "proposed": "This image's saved results count as labels until the first edit of this dataset.",
}


def read_labels(index: DatasetIndex, layer: LabelLayer, key: str) -> ImageLabels:
    """Return the current labels of the image `key`, or raise an `HttpError` with status 404."""
    with begin_read_transaction(index.edit_directory) as store:
        labels = _get_current_labels(index, layer, key, store)
        warning = _UNEDITED_DATASET_WARNINGS.get(labels["state"])
        if warning and not store.revision and index.get_layer(layer).is_loaded_as_sample(key):
            labels["notes"].append(f"{warning} After that, it is excluded until you review it.")
    if reason := get_read_only_reason(index.edit_directory):
        labels["locked"] = reason
    return labels


def save_labels(index: DatasetIndex, layer: LabelLayer, key: str, request: SaveLabelsRequest) -> ImageLabels:
    """Replace the labels of the image `key`, and return them with their new revision.

    Raises:
        HttpError: 403 or 404 for an inaccessible image, 409 if the labels changed since `request.revision`, and 423
            if they were edited over another label file.
        UsageError: If the labels are invalid.
        SourceError: If the image cannot be decoded, or the edit store cannot be written.
    """
    image_size = get_sample_size(index.get_readable_sample(layer, key))
    rows = request.rows
    state = _infer_state(request)
    accepted_rows = [row for row in rows if "proposed" not in row]
    if layer == "class" and len(accepted_rows) > 1:
        raise UsageError(f"An image can have only one class, got {len(accepted_rows)}.")

    with begin_write_transaction(index.edit_directory) as store:
        current = _get_current_labels(index, layer, key, store)
        if "locked" in current:
            raise HttpError(HTTPStatus.LOCKED, current["locked"])
        if request.revision != current["revision"] or request.original != current["original"]:
            if _has_labels(current, state, rows):  # A retry after a lost response.
                return current
            raise HttpError(HTTPStatus.CONFLICT, "This image's labels were changed by another client.", sheet=current)

        classes = ClassEditor(index.get_layer(layer).dataset, store)
        original = current.get("before", current)
        restores_original = _has_labels(original, state, rows)
        if not restores_original:
            existing_fields = {field for row in (*current["rows"], *original["rows"]) for field in row}
            validate_rows(rows, image_size, classes, existing_fields)
        for class_key in dict.fromkeys(row["name"] for row in accepted_rows):
            classes.update_definition(class_key, listed=True)
        if restores_original:
            write_edit(index, layer, key, store, image_size=image_size, state=None, rows=[])
        else:
            write_edit(index, layer, key, store, image_size=image_size, state=state, rows=rows)
        return _get_current_labels(index, layer, key, store)


def write_edit(
    index: DatasetIndex,
    layer: LabelLayer,
    key: str,
    store: EditStore,
    *,
    image_size: tuple[int, int],
    state: LabelState | None,
    rows: LabelRows,
) -> None:
    """Store labels without validation. A `state` of None restores the original labels."""
    layer_index = index.get_layer(layer)
    sample = layer_index.get_sample(key)
    width, height = image_size
    edit = ImageEdit(
        state=state,
        rows=rows,
        width=width,
        height=height,
        file_size=get_image_file_size(sample),
        original_digest=compute_rows_digest(sample_to_rows(sample, layer_index.dataset.classes)),
        label_file=index.key_resolver.get_label_file_key(sample),
    )
    store.put_edit(layer, key, edit)


def can_overwrite_labels(
    index: DatasetIndex, layer: LabelLayer, key: str, store: EditStore, expected_state: LabelState
) -> bool:
    """Return whether the image is in `expected_state`, with no label that a person has drawn or accepted."""
    labels = _get_current_labels(index, layer, key, store)
    has_only_proposals = all("proposed" in row for row in labels["rows"])
    return labels["state"] == expected_state and "locked" not in labels and has_only_proposals


def _infer_state(request: SaveLabelsRequest) -> LabelState:
    if request.rows:
        return "proposed" if any("proposed" in row for row in request.rows) else "labelled"
    if request.state is None or request.state == "labelled":
        raise UsageError(f"Without rows, state must be 'unseen', 'proposed' or 'empty', got {request.state!r}.")
    return request.state


def _has_labels(snapshot: LabelSnapshot, state: LabelState, rows: LabelRows) -> bool:
    return snapshot["state"] == state and snapshot["rows"] == rows


def _get_current_labels(index: DatasetIndex, layer: LabelLayer, key: str, store: EditStore) -> ImageLabels:
    layer_index = index.get_layer(layer)
    sample = layer_index.get_sample(key)
    class_names = layer_index.dataset.classes
    edit = store.get_edit(layer, key)
    original = LabelSnapshot(state=get_label_state(sample), rows=sample_to_rows(sample, class_names))
    labels = ImageLabels(
        name=key,
        revision=edit.revision if edit else 0,
        # The digest includes the dataset, because a page may outlive its server and reconnect to another.
        original=compute_rows_digest([*original["rows"], {"dataset": index.dataset_id}]),
        notes=layer_index.get_label_errors(sample)[:MAX_REPORTED_ERRORS],
        state=original["state"],
        rows=original["rows"],
        size=(sample.annotations.width, sample.annotations.height),
    )
    if edit is None or edit.state is None:
        return labels
    if index.key_resolver.is_for_other_label_file(edit, sample):
        labels["locked"] = f"This image was edited over {edit.label_file}. Serve that file to continue editing it."
        return labels
    labels["notes"] += [f"{message.capitalize()}." for _, message in find_stale_edit_issues(edit, sample, class_names)]
    labels["state"] = edit.state
    labels["rows"] = edit.rows
    labels["size"] = (edit.width, edit.height)
    labels["before"] = original
    return labels
