"""Adds, renames and removes classes, and sets their skeletons."""

from http import HTTPStatus
from typing import Any

from lookonce.datasets.dataset import Dataset
from lookonce.datasets.edit_overlay import get_label_layer
from lookonce.datasets.edit_store import ClassDefinition, EditStore
from lookonce.errors import UsageError
from lookonce.server.errors import HttpError, quote_value
from lookonce.server.schemas.annotation import LabelClass
from lookonce.server.schemas.results import SkeletonJson
from lookonce.structures.limits import MALFORMED_DATA_ERRORS
from lookonce.structures.serialization import skeleton_from_json
from lookonce.structures.skeletons import Skeleton

MAX_NAME_LENGTH = 200


class ClassEditor:
    """The classes of a dataset and of its edits, within one transaction.

    Labels refer to a class by its key, which is its first name, so renaming a class changes no label.

    Attributes:
        definitions: Every class, by key.
    """

    def __init__(self, dataset: Dataset, store: EditStore) -> None:
        self._dataset = dataset
        self._store = store
        self._layer = get_label_layer(dataset)
        self.definitions = {name: ClassDefinition(name) for name in dataset.classes} | store.get_classes(self._layer)
        for key, skeleton in dataset.skeletons.items():
            if key in self.definitions:
                self.definitions[key] = self.definitions[key]._replace(skeleton=skeleton)

    @property
    def skeletons(self) -> dict[str, Skeleton]:
        """The skeleton of every class that has one, by key."""
        return {key: definition.skeleton for key, definition in self.definitions.items() if definition.skeleton}

    def to_json(self) -> list[LabelClass]:
        return [
            LabelClass(
                key=key,
                name=definition.name,
                skeleton=_serialize_skeleton(definition.skeleton) if definition.skeleton else None,
                listed=definition.listed,
            )
            for key, definition in self.definitions.items()
        ]

    def update_definition(self, key: str, **changes: Any) -> None:
        """Change fields of a class, which is created with its key as its name if it does not exist."""
        current = self.definitions.get(key, ClassDefinition(key))
        self._save_definition(key, current._replace(**changes))

    def add_class(self, name: str, *, listed: bool = True) -> str:
        """Return the key of the class `name`, which is created if it does not exist. A listed class stays listed."""
        key = self._find_key(name)
        if key is None:
            key = self._make_unique_key(name)
            self._save_definition(key, ClassDefinition(name, listed=listed))
        elif listed:
            self.update_definition(key, listed=True)
        return key

    def rename_class(self, key: str, previous_name: str | None, new_name: str) -> None:
        """Rename a class. An unlisted, unused class that has `new_name` is removed.

        Raises:
            HttpError: 404 for an unknown key, and 409 if the class is no longer named `previous_name`.
            UsageError: If another class has `new_name`.
        """
        current_name = self._get_definition(key).name
        if current_name not in (previous_name, new_name):
            raise HttpError(HTTPStatus.CONFLICT, f"This class was renamed to {current_name!r} in another tab.")
        other_key = self._find_key(new_name)
        if other_key is not None and other_key != key:
            if self.definitions[other_key].listed or self._is_used(other_key):
                raise UsageError(f"A class named {new_name!r} already exists.")
            self.remove_class(other_key)
        self.update_definition(key, name=new_name)

    def set_skeleton(self, key: str, raw_skeleton: str | dict[str, Any]) -> None:
        """Set the skeleton of a class, from a built-in name or from `points`, `edges` and `pairs`.

        Raises:
            HttpError: 404 for an unknown key, and 409 if labels of the class already have keypoints.
            UsageError: If `raw_skeleton` is invalid.
        """
        name = self._get_definition(key).name
        if key in self._dataset.skeletons or self._is_used(key, with_field="points"):
            message = f"Labels of {name!r} already have landmarks, so its skeleton cannot change."
            raise HttpError(HTTPStatus.CONFLICT, message)
        self.update_definition(key, skeleton=_parse_skeleton(raw_skeleton))

    def remove_class(self, key: str) -> None:
        """Remove a class that was added on the page.

        Raises:
            HttpError: 404 for an unknown key, and 409 if the class has labels or is in the original dataset.
        """
        name = self._get_definition(key).name
        if key in self._dataset.classes or self._is_used(key):
            message = f"Class {name!r} is in use, or belongs to the original dataset. It can only be renamed."
            raise HttpError(HTTPStatus.CONFLICT, message)
        del self.definitions[key]
        self._store.put_class(self._layer, key, None)

    def _save_definition(self, key: str, definition: ClassDefinition) -> None:
        # Every write increments the dataset's revision.
        if self.definitions.get(key) != definition:
            self.definitions[key] = definition
            self._store.put_class(self._layer, key, definition)

    def _get_definition(self, key: str) -> ClassDefinition:
        if key not in self.definitions:
            raise HttpError(HTTPStatus.NOT_FOUND, f"The dataset has no class {quote_value(key)}.")
        return self.definitions[key]

    def _find_key(self, name: str) -> str | None:
        return next((key for key, definition in self.definitions.items() if definition.name == name), None)

    def _make_unique_key(self, name: str) -> str:
        """Return `name`, with a number appended if it is the key of a class that was renamed."""
        key = name
        number = 1
        while key in self.definitions:
            number += 1
            key = f"{name} {number}"
        return key

    def _is_used(self, key: str, with_field: str = "name") -> bool:
        """Return whether an edit has a row of this class that contains `with_field`."""
        edits = self._store.get_edits(self._layer).values()
        return any(row["name"] == key and with_field in row for edit in edits for row in edit.rows)


def normalize_name(name: object, noun: str = "class") -> str:
    """Return the name of a class or keypoint with its whitespace collapsed.

    Raises:
        UsageError: If `name` is not a string, is empty or too long, or contains control characters.
    """
    normalized = " ".join(name.split()) if isinstance(name, str) else ""
    if not 0 < len(normalized) <= MAX_NAME_LENGTH:
        raise UsageError(f"A {noun} name must have 1 to {MAX_NAME_LENGTH} characters, got {quote_value(name)}.")
    if any(character < " " for character in normalized):
        raise UsageError(f"A {noun} name must not contain control characters, got {quote_value(name)}.")
    return normalized


def _serialize_skeleton(skeleton: Skeleton) -> SkeletonJson:
    return SkeletonJson(name=skeleton.name, points=skeleton.points, edges=skeleton.edges, pairs=skeleton.pairs)


def _parse_skeleton(raw_skeleton: str | dict[str, Any]) -> Skeleton:
    try:
        if isinstance(raw_skeleton, str):
            return skeleton_from_json(raw_skeleton)
        point_names = [normalize_name(name, "point") for name in raw_skeleton["points"]]
        skeleton = skeleton_from_json(raw_skeleton | {"name": f"points-{len(point_names)}", "points": point_names})
    except UsageError:
        raise
    except MALFORMED_DATA_ERRORS as error:
        raise UsageError(f"Invalid skeleton: {error}") from error
    if len(set(point_names)) < len(point_names):
        raise UsageError(f"Point names must be unique, got {quote_value(point_names)}.")
    paired_indices = [index for pair in skeleton.pairs for index in pair]
    if len(set(paired_indices)) < len(paired_indices):
        raise UsageError("A point can belong to only one left-right pair.")
    return skeleton
