"""The devices of this machine."""

import contextlib
import itertools

from autotune.backends import open_backend
from autotune.backends.protocol import Backend
from autotune.contract import DeviceError


def means_all(device: str) -> bool:
    return device.strip().lower() == "all"


def local_backends() -> list[Backend]:
    """Every visible GPU, or the CPU if there is none."""
    gpus = []
    with contextlib.suppress(DeviceError):
        for ordinal in itertools.count():
            gpus.append(open_backend(f"cuda:{ordinal}"))
    return gpus or [open_backend("cpu")]
