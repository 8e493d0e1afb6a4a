"""The label state of every image in a dataset, and the changes to it."""

from lookonce.datasets.edit_overlay import get_label_layer
from lookonce.datasets.edit_store import EditStore, LabelLayer, LabelState, begin_read_transaction
from lookonce.server.annotation.classes import ClassEditor
from lookonce.server.annotation.dataset_index import DatasetIndex
from lookonce.server.schemas.annotation import DatasetChanges, DatasetOverview

#: The page shows at most this many errors from label files at once.
MAX_REPORTED_ERRORS = 3


def get_label_states(index: DatasetIndex, layer: LabelLayer, store: EditStore) -> dict[str, LabelState]:
    """Return the current state of each image, by key, in display order."""
    states = dict(index.get_layer(layer).states)
    for edit_layer, key, state, _ in store.list_changes():
        if edit_layer == layer and state and key in states:
            states[key] = state
    return states


def read_overview(index: DatasetIndex, layer: LabelLayer | None) -> DatasetOverview:
    """Return every image of `layer`, or if that is None, of the layer that has labels. `batch` is left None."""
    with begin_read_transaction(index.edit_directory) as store:
        layer = layer or _select_default_layer(index, store)
        layer_index = index.get_layer(layer)
        states = get_label_states(index, layer, store)
        errors = [message for messages in layer_index.errors_by_label_file.values() for message in messages]
        return DatasetOverview(
            **_collect_changes(index, layer, store, since_revision=store.revision),
            layer=layer,
            kinds=layer_index.dataset.annotation_types,
            names=list(states),
            states="".join(state[0] for state in states.values()),
            faults=errors[:MAX_REPORTED_ERRORS],
            fault_count=len(errors),
        )


def read_changes(index: DatasetIndex, layer: LabelLayer, since_revision: int) -> DatasetChanges:
    """Return the images that were edited after `since_revision`. `batch` is left None."""
    with begin_read_transaction(index.edit_directory) as store:
        return _collect_changes(index, layer, store, since_revision)


def _select_default_layer(index: DatasetIndex, store: EditStore) -> LabelLayer:
    used_layers = {layer for layer, _, state, _ in store.list_changes() if state in ("labelled", "proposed")}
    if index.original_dataset:
        used_layers.add(get_label_layer(index.original_dataset))
    return "class" if used_layers == {"class"} else "shapes"


def _collect_changes(index: DatasetIndex, layer: LabelLayer, store: EditStore, since_revision: int) -> DatasetChanges:
    layer_index = index.get_layer(layer)
    original_states = layer_index.states
    changed_images = [
        (key, state or original_states[key], revision)
        for edit_layer, key, state, revision in store.list_changes(since_revision)
        if edit_layer == layer and key in original_states
    ]
    return DatasetChanges(
        dataset=index.dataset_id,
        edition=index.load_id,
        complete=index.is_complete,
        revision=store.revision,
        changed=changed_images,
        classes=ClassEditor(layer_index.dataset, store).to_json(),
        batch=None,
    )
