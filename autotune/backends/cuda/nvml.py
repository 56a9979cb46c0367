"""Asks NVML who else is using a GPU."""

import uuid

from cuda.bindings import driver, nvml

from autotune.backends.cuda.driver import call


def other_processes(ordinal: int, serial: str) -> int:
    """A count and not a list, since NVML gives the host's process ids, even in a container."""
    _, _, ours = driver.cuDevicePrimaryCtxGetState(call(driver.cuDeviceGet, ordinal))
    nvml.init_v2()
    try:
        try:
            handle = nvml.device_get_handle_by_uuid(f"GPU-{uuid.UUID(serial)}")
        except nvml.NvmlError:
            handle = nvml.device_get_handle_by_uuid(f"MIG-{uuid.UUID(serial)}")
        return len(nvml.device_get_compute_running_processes_v3(handle)) - bool(ours)
    finally:
        nvml.shutdown()
