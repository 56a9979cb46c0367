"""Asks NVML about a GPU's other users, its energy and its clock. It changes no setting."""

import uuid
from functools import cache

from cuda.bindings import driver, nvml

from autotune.backends.cuda.driver import call

_SLOWDOWNS = 0xEC  # These reasons are the power cap, the power brake and the kinds of overheating.
_LEAST_CLOCK = 0.75  # Any heavy kernel costs some of the boost, and will in use too.


def other_processes(ordinal: int, serial: str) -> int:
    """A count and not a list, since NVML gives the host's process ids, even in a container."""
    _, _, ours = driver.cuDevicePrimaryCtxGetState(call(driver.cuDeviceGet, ordinal))
    return len(nvml.device_get_compute_running_processes_v3(_handle(serial))) - bool(ours)


def joules_used(serial: str) -> float:
    return float(nvml.device_get_total_energy_consumption(_handle(serial))) / 1000


def is_throttled(serial: str) -> bool:
    handle, clock = _handle(serial), nvml.ClockType.SM
    if not nvml.device_get_current_clocks_event_reasons(handle) & _SLOWDOWNS:
        return False
    most = nvml.device_get_max_clock_info(handle, clock)
    return bool(nvml.device_get_clock_info(handle, clock) < _LEAST_CLOCK * most)


@cache
def _handle(serial: str) -> object:
    nvml.init_v2()
    try:
        return nvml.device_get_handle_by_uuid(f"GPU-{uuid.UUID(serial)}")
    except nvml.NvmlError:
        return nvml.device_get_handle_by_uuid(f"MIG-{uuid.UUID(serial)}")
