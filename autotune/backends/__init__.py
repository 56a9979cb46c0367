"""The devices that run plans: CUDA GPUs, and the CPU running the same source."""

import re
from functools import cache

from autotune.backends.cpu import CpuBackend
from autotune.backends.protocol import Backend, missing
from autotune.contract import DeviceError, UsageError


def choose_backend(request: str) -> tuple[Backend, str]:
    """The back end for `auto`, `cpu`, `cuda` or `cuda:N`, and the reason for the choice."""
    name = request.strip().lower()
    if name == "auto":
        try:
            return _complete("cuda:0"), "the first GPU"
        except DeviceError as error:
            return open_backend("cpu"), str(error)
    if not re.fullmatch(r"cpu|cuda(:\d{1,4})?", name):
        raise UsageError(f"device must be auto, cpu, cuda or cuda:N, not {request!r}")
    return _complete("cuda:0" if name == "cuda" else name), "as requested"


def _complete(name: str) -> Backend:
    """A back end that has all the tools for measuring, some of which it loads only on demand."""
    backend = open_backend(name)
    if backend.device.is_gpu:
        backend.versions()
    return backend


@cache
def open_backend(name: str) -> Backend:
    """The one back end of this process for `cpu` or `cuda:N`."""
    if name == "cpu":
        return CpuBackend()
    try:
        from autotune.backends.cuda.backend import CudaBackend
    except ImportError as error:
        raise missing(error) from error
    return CudaBackend(int(name.removeprefix("cuda:")))
