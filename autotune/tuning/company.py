"""Notices other processes on a GPU, whose work would skew the timings."""

import contextlib
import uuid

from autotune.backends.protocol import Backend


def other_processes(backend: Backend, workers: int) -> int:
    """How many processes hold the GPU, besides this one and its `workers`; 0 if unknown."""
    if backend.device.is_gpu:
        with contextlib.suppress(Exception):  # NVML is often missing or barred in a container
            return max(_processes(backend) - workers, 0)
    return 0


def _processes(backend: Backend) -> int:
    """Counted, since NVML gives the host's process ids and a container has its own."""
    from cuda.bindings import driver, nvml

    from autotune.backends.cuda.driver import call

    ordinal = int(backend.name.partition(":")[2])
    _, _, ours = driver.cuDevicePrimaryCtxGetState(call(driver.cuDeviceGet, ordinal))
    nvml.init_v2()
    try:
        handle = nvml.device_get_handle_by_uuid(f"GPU-{uuid.UUID(backend.serial)}")
        return len(nvml.device_get_compute_running_processes_v3(handle)) - bool(ours)
    finally:
        nvml.shutdown()
