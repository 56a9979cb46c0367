"""Calls into the CUDA driver, with failures as exceptions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cuda import pathfinder
from cuda.bindings import driver

from autotune.contract import Device, DeviceError, ResourceError


def call(function: Any, *args: object) -> Any:
    """The result of a driver function that succeeded."""
    status, *results = function(*args)
    if status:
        raise failure(status)
    return results[0] if results else None


def failure(status: Any) -> DeviceError:
    _, text = driver.cuGetErrorString(status)
    kind = ResourceError if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
    return kind(f"{text.decode()} ({status.name})" if text else status.name)


@contextmanager
def using(context: Any) -> Iterator[None]:
    call(driver.cuCtxPushCurrent, context)
    try:
        yield
    finally:
        call(driver.cuCtxPopCurrent)


def gpu_count() -> int:
    """How many GPUs are visible; `DeviceError` if there is no working driver."""
    try:
        call(driver.cuInit, 0)
    except DeviceError as error:
        raise DeviceError(f"no GPU can be used: {error}") from None
    except (RuntimeError, pathfinder.DynamicLibNotFoundError):
        raise DeviceError("no GPU can be used: no NVIDIA driver is installed") from None
    return int(call(driver.cuDeviceGetCount))


def driver_version() -> str:
    """The newest CUDA that the driver supports."""
    version = call(driver.cuDriverGetVersion)
    return f"{version // 1000}.{version % 1000 // 10}"


def identify(ordinal: int) -> tuple[Device, str]:
    """A GPU's model and its UUID. This creates no context, so it takes no GPU memory."""
    if ordinal >= (count := gpu_count()):
        raise DeviceError(f"there is no cuda:{ordinal}: {count} GPUs are visible")
    handle = call(driver.cuDeviceGet, ordinal)

    def attribute(name: str) -> int:
        which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(driver.cuDeviceGetAttribute, which, handle))

    capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    device = Device(
        name=call(driver.cuDeviceGetName, 256, handle).split(b"\0")[0].decode().strip(),
        architecture=f"sm_{capability}",
        multiprocessors=attribute("MULTIPROCESSOR_COUNT"),
        capability=capability,
        shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        l2_bytes=attribute("L2_CACHE_SIZE"),
    )
    # In CUDA 12, only the second version tells the MIG slices of one card apart.
    get_uuid = getattr(driver, "cuDeviceGetUuid_v2", driver.cuDeviceGetUuid)
    return device, bytes(call(get_uuid, handle).bytes).hex()
