import json

import pytest

import lookonce as lo
from lookonce.training.config import TrainingConfig, parse_class_names, parse_task_name

STORED_CONFIG = {
    "task": "autoencoder",
    "minutes": None,
    "epochs": 3,
    "start": "scratch",
    "size": 16,
    "rate": 0.5,
    "seed": 7,
    "only": ["a"],
    "ignore": ["b"],
    "code_size": 4,
}


def test_stored_keys_round_trip():
    config = TrainingConfig.from_dict(STORED_CONFIG)
    assert config == TrainingConfig("autoencoder", None, 3, "scratch", 16, 0.5, 7, ("a",), ("b",), 4)
    assert json.loads(json.dumps(config.to_dict())) == STORED_CONFIG


def test_resume_rejects_changed_option_by_its_public_name():
    stored_config = TrainingConfig.from_dict(STORED_CONFIG)
    TrainingConfig(epochs=3).check_can_resume(stored_config)
    with pytest.raises(lo.UsageError, match=r"has rate 0\.5, not 0\.1"):
        TrainingConfig(learning_rate=0.1).check_can_resume(stored_config)


@pytest.mark.parametrize(
    ("task", "epochs", "minutes"), [("detect", None, 5), ("gesture", None, 0.25), ("detect", 2, None)]
)
def test_default_time_budget_applies_only_without_epochs(task, epochs, minutes):
    assert TrainingConfig(epochs=epochs).fill_defaults(task, 0.1).minutes == minutes


@pytest.mark.parametrize(("raw_value", "expected"), [("a, b,", ("a", "b")), (11, ("11",)), (["a,b", 2], ("a,b", "2"))])
def test_parse_class_names(raw_value, expected):
    assert parse_class_names(raw_value) == expected


def test_parse_task_name_resolves_alias():
    assert parse_task_name(" OBB ") == "oriented"
