import sys

import pytest

from tests.support.results import make_people_result


@pytest.mark.parametrize("package", ["pandas", "supervision"])
def test_missing_package_error_gives_install_command(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=f"pip install {package}"):
        getattr(make_people_result(), f"to_{package}")()
