import pytest

from autotune.backends import open_backend


@pytest.fixture(params=["host", "nvrtc"])
def compiler(request):
    is_host = request.param == "host"
    return open_backend("cpu").compiler if is_host else request.getfixturevalue("nvrtc")
