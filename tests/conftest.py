"""Fixtures for all tests.

Real inputs come from ../shared, and tests that need them skip without it. With TESTS_MAY_NOT_SKIP set, a skip fails.
LOOKONCE_TEST_CACHE names a model cache to reuse between runs, instead of an empty one.
"""

import functools
import os
import threading

import httpx2
import pytest

import lookonce as lo
from lookonce.registry.cache import is_on_disk
from lookonce.registry.pretrained import MODEL_SPECS
from lookonce.registry.specs import UrlFile
from lookonce.system.download import USER_AGENT
from tests.support.paths import SHARED_DIRECTORY

#: Besides Hugging Face and the package index, which have their own clients.
ALLOWED_DOWNLOAD_HOSTS = ("127.0.0.1", "registry.npmjs.org")

# `lo.train` sets this too, but tests import torch first. Its idle threads would spin on a core that another test needs.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return forbid_skip((yield))


def forbid_skip(report):
    if report.skipped and os.environ.get("TESTS_MAY_NOT_SKIP"):
        report.outcome = "failed"
        report.longrepr = f"This test may not skip here: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Keep tests out of the user's model cache, and fail any download from an unexpected host."""
    handle_request = httpx2.HTTPTransport.handle_request

    def handle_allowed_request(transport, request):
        if request.headers.get("User-Agent") == USER_AGENT:
            assert request.url.host in ALLOWED_DOWNLOAD_HOSTS, f"a test tried to download {request.url}"
        return handle_request(transport, request)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOOKONCE_CACHE", os.environ.get("LOOKONCE_TEST_CACHE") or str(tmp_path_factory.mktemp("cache")))
        patch.setenv("LOOKONCE_MODELS", str(SHARED_DIRECTORY / "models"))
        patch.setattr(httpx2.HTTPTransport, "handle_request", handle_allowed_request)
        yield


@pytest.fixture(autouse=True)
def check_thread_leaks():
    yield
    assert not [thread.name for thread in threading.enumerate() if thread.name.startswith("lookonce")]


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real images, videos and datasets."""
    if not (SHARED_DIRECTORY / "data").is_dir():
        pytest.skip("needs ../shared/data")
    return SHARED_DIRECTORY / "data"


@pytest.fixture(scope="session")
def load_model(isolated_cache):
    """`lo.load` for a versioned name, cached for the session. It skips the test if the model is unavailable."""

    @functools.cache
    def load_model_or_skip_reason(name):
        for weights in MODEL_SPECS[name].weights.values():
            if isinstance(getattr(weights, "archive", weights), UrlFile) and not is_on_disk(weights):
                return "needs ../shared/models"
        try:
            return lo.load(name)
        except lo.ModelError as error:
            return str(error)

    def load_with_options(name, **options):
        model = load_model_or_skip_reason(name)
        if isinstance(model, str):
            pytest.skip(model)
        return model.using(**options)

    return load_with_options
