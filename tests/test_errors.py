import pickle

import pytest

from lookonce.errors import ModelError, make_unknown_name_error


@pytest.mark.parametrize(("name", "suggestion"), [("aple", "Apple"), ("APPLE ", "Apple"), ("phone", "cell phone")])
def test_unknown_name_error_suggests_the_closest_name(name, suggestion):
    error = make_unknown_name_error("class", name, ["Apple", "cell phone"])
    assert str(error) == f"There is no class {name!r}. Did you mean {suggestion!r}?"


def test_unknown_name_error_lists_the_names_if_none_is_close():
    error = make_unknown_name_error("point", "", map(str, range(100)))
    assert "Choose from: 0, 1, 2" in str(error)
    assert str(error).endswith("78, 79, ...")


def test_unknown_name_error_without_valid_names():
    assert str(make_unknown_name_error("column", 3, [])) == "There is no column 3."


def test_model_error_keeps_its_reason_when_pickled():
    error = pickle.loads(pickle.dumps(ModelError("Cannot get it. Try again.", "timeout")))
    assert (str(error), error.reason) == ("Cannot get it. Try again.", "timeout")
