import pytest

import lookonce as lo
from lookonce.backends.devices import parse_device


@pytest.mark.parametrize(("name", "expected"), [("CPU", "cpu"), (" cuda", "cuda:0"), ("cuda:2", "cuda:2")])
def test_parse_device_normalizes_name(name, expected):
    assert parse_device(name) == expected


@pytest.mark.parametrize("name", ["gpu", "mps", "0", "cuda:", "cuda:-1", "cuda:0,1", ""])
def test_parse_device_rejects_other_names(name):
    with pytest.raises(lo.UsageError, match="device must be"):
        parse_device(name)
