import os
import socket
from pathlib import Path

import pytest
from hypothesis import settings

import zoo  # noqa: F401  (switches the libraries' telemetry off before any test imports them)

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keep compiled models and embeddings out of the user's cache, and downloaded backbones in it."""
    with pytest.MonkeyPatch.context() as patch:
        cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(cache / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def offline(request, monkeypatch):
    """Fail any quick test that looks up a host other than this one."""
    if request.node.get_closest_marker("slow"):
        return
    look_up = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        if host not in (None, "localhost", "127.0.0.1", "::1"):
            pytest.fail(f"tried to reach {host}")
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("ZOO_TEST_DATA")):
        pytest.skip("ZOO_TEST_DATA names no folder of real data")
    return Path(folder).resolve()
