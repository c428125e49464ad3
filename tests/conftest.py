import ctypes
import functools

import pytest
from support import start_server


@functools.cache
def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="session")
def server(home):
    """On the GPU if there is one, so the same tests cover both paths."""
    with start_server(home) as started:
        yield started


@pytest.fixture(scope="session")
def cpu_server(home, request):
    if not has_gpu():
        yield request.getfixturevalue("server")
        return
    with start_server(home, CUDA_VISIBLE_DEVICES="") as started:
        yield started
