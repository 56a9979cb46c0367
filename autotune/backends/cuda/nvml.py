"""Asks NVML who else is using a GPU, and how much energy it has used. It changes no setting."""

import uuid
from functools import cache

from cuda.bindings import driver, nvml

from autotune.backends.cuda.driver import call


def other_processes(ordinal: int, serial: str) -> int:
    """A count and not a list, since NVML gives the host's process ids, even in a container."""
    _, _, ours = driver.cuDevicePrimaryCtxGetState(call(driver.cuDeviceGet, ordinal))
    return len(nvml.device_get_compute_running_processes_v3(_handle(serial))) - bool(ours)


def joules_used(serial: str) -> float:
    return float(nvml.device_get_total_energy_consumption(_handle(serial))) / 1000


@cache
def _handle(serial: str) -> object:
    nvml.init_v2()
    try:
        return nvml.device_get_handle_by_uuid(f"GPU-{uuid.UUID(serial)}")
    except nvml.NvmlError:
        return nvml.device_get_handle_by_uuid(f"MIG-{uuid.UUID(serial)}")
