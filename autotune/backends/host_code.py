"""Recognises a compile error that comes from host code, which only nvcc takes."""

import re

from autotune.contract import Kernel
from autotune.store.includes import expansion

_HOST_CODE = re.compile(r"\b(?:int|void) main \(|<< <|\bcuda(?:Malloc|Memcpy|Error_t)\w*")
_HOST_HEADERS = re.compile(
    r"""(?:could\ not|cannot)\ open\ source\ file\ "(
        [a-z_]+ | (?:cublas|cudnn|cufft|curand|cusolver|cusparse|nccl)\w*\.h | (?:sys|thrust)/\S+
      | (?:ctype|errno|malloc|memory|mpi|omp|pthread|stdarg|time|unistd)\.h )"
    """,
    re.VERBOSE,
)


def host_part(kernel: Kernel, message: str) -> str | None:
    """In words, what only nvcc could compile in a kernel that has failed with `message`."""
    if header := _HOST_HEADERS.search(message):
        return f"<{header[1]}>"
    return "host code" if _HOST_CODE.search(" ".join(expansion(kernel).tokens)) else None
