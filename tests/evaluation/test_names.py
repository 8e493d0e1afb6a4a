import pytest

import lookonce as lo
from lookonce.evaluation.names import join_names, match_names, match_paths

TARGETS = {name: [] for name in ("day/1.jpg", "night/1.jpg", "day/2.jpg", "11.jpg")}


def test_paths_match_by_trailing_components():
    expected = {"C:\\set\\night\\1.JPG": "night/1.jpg", "2.txt": "day/2.jpg"}
    assert match_paths(TARGETS, [*expected, "dusk/1.jpg"]) == expected


def test_split_directories_match_in_any_spelling_and_depth():
    targets = {"train/cats/1.jpg": [], "valid/cats/1.jpg": []}
    assert match_paths(targets, ["cats/val2017/1.jpg"]) == {"cats/val2017/1.jpg": "valid/cats/1.jpg"}
    assert match_paths(targets, ["cats/test/1.jpg"]) == {}


@pytest.mark.parametrize(
    ("paths", "message"), [(["1.jpg"], "could be for any of"), (["a/11.jpg", "b/11.jpg"], "could both be for")]
)
def test_ambiguous_paths_are_rejected(paths, message):
    with pytest.raises(lo.SourceError, match=message):
        match_paths(TARGETS, paths)


def test_names_match_loosely_only_if_unambiguous():
    matches = match_names(["diningtable", "Cat", "cat"], ["Dining_table", "cat", "CAT"])
    assert matches == {"Dining_table": "diningtable", "cat": "cat"}


def test_join_names_counts_omitted_names():
    assert join_names("abcde", max_count=2) == "a, b and 3 more"
