import subprocess
import sys
from dataclasses import fields

import pytest

import lookonce as lo
from lookonce.models.options import PEER_OPTION_NAMES, InferenceOptions, OptionOverrides, get_option_schemas


def test_import_loads_no_numpy():
    program = "import sys, lookonce.models.options; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_schemas_match_keyword_arguments():
    assert get_option_schemas(include_second_stage=False).keys() == OptionOverrides.__optional_keys__
    assert OptionOverrides.__optional_keys__ <= {option.name for option in fields(InferenceOptions)}


def test_second_stage_schemas_follow_first_stage():
    schemas = get_option_schemas()
    assert schemas["then_threshold"].value_type is float
    assert schemas["then_only"].is_list


def test_peer_names_refer_to_existing_options():
    assert set(PEER_OPTION_NAMES.values()) <= OptionOverrides.__optional_keys__


@pytest.mark.parametrize(("peer_name", "name"), [("conf", "threshold"), ("imgsz", "size"), ("classes", "only")])
def test_peer_keyword_is_answered_with_option_name(peer_name, name, toy_model):
    for attempt in (lambda: lo.load("objects", **{peer_name: 1}), lambda: toy_model(lo.SAMPLE, **{peer_name: 1})):
        with pytest.raises(lo.UsageError, match=f"no option '{peer_name}'.*called '{name}'"):
            attempt()


def test_misspelled_option_suggests_nearest(toy_model):
    with pytest.raises(lo.UsageError, match="Did you mean 'threshold'"):
        toy_model.using(treshold=None)
