"""Loads cubins and launches their kernels."""

import ctypes
import math
from collections.abc import Hashable
from functools import cache
from typing import Any

from cuda.bindings import driver

from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import Binary
from autotune.backends.cuda.driver import call, failure, using
from autotune.backends.cuda.tensor_map import TensorMapSlot
from autotune.backends.protocol import Enqueue, Stream
from autotune.contract import Device, DeviceError, Launch

_FUNCTION = driver.CUfunction_attribute
_DYNAMIC_SHARED = _FUNCTION.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_BLOCK_LIMITS = _FUNCTION.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, _DYNAMIC_SHARED
_ATTRIBUTE = driver.CUlaunchAttributeID
_NO_CONTEXT = driver.CUresult.CUDA_ERROR_INVALID_CONTEXT
_OVERLAP_CAPABILITY = 90


def bind(
    context: Any,
    device: Device,
    binary: Binary,
    launch: Launch,
    arguments: ArgumentBlock,
    instance: Hashable,
) -> Enqueue:
    with using(context):
        _, function = _load(int(context), binary, device.shared_bytes, instance)
        most_threads, most_bytes = (
            call(driver.cuFuncGetAttribute, limit, function) for limit in _BLOCK_LIMITS
        )
    if math.prod(launch.block_xyz) > most_threads or launch.shared_bytes > most_bytes:
        raise DeviceError(
            f"too many resources requested: a block of {launch.kernel.name} can have at most "
            f"{most_threads} threads and {most_bytes} bytes of dynamic shared memory"
        )
    for described, location in arguments.tensor_maps:
        arguments.slots.append((described.tensor, TensorMapSlot(context, described, location)))

    config = _launch_config(launch, device)
    launch_kernel = _launch_kernel()
    pointers = config.getPtr(), int(function), arguments.address
    config_at, function_at, arguments_at = map(ctypes.c_void_p.from_param, pointers)
    configured_stream = 0

    def enqueue(stream: Stream) -> None:
        nonlocal configured_stream
        if stream != configured_stream:
            config.hStream = configured_stream = stream
        if status := launch_kernel(config_at, function_at, arguments_at, None):
            if status != _NO_CONTEXT:  # A thread has no context until it first uses the runtime.
                raise failure(driver.CUresult(status))
            call(driver.cuCtxSetCurrent, context)
            call(driver.cuLaunchKernelEx, config, function, arguments.address, 0)

    return enqueue


def address_of(
    context: Any, device: Device, binary: Binary, symbol: str, instance: Hashable
) -> int:
    with using(context):
        module, _ = _load(int(context), binary, device.shared_bytes, instance)
        return int(call(driver.cuModuleGetGlobal, module, symbol.encode()))


@cache
def _launch_kernel() -> Any:
    """Through ctypes, which can convert the arguments once. cuda-bindings does so on each call."""
    return ctypes.CDLL("libcuda.so.1").cuLaunchKernelEx


@cache  # A module is never unloaded: a captured graph may launch its function at any later time.
def _load(context: int, binary: Binary, shared_limit: int, instance: Hashable) -> tuple[Any, Any]:
    module = call(driver.cuModuleLoadData, binary.image)
    function = call(driver.cuModuleGetFunction, module, binary.symbol.encode())
    static = call(
        driver.cuFuncGetAttribute, _FUNCTION.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function
    )
    call(driver.cuFuncSetAttribute, function, _DYNAMIC_SHARED, shared_limit - static)
    return module, function


def _launch_config(launch: Launch, device: Device) -> Any:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid_xyz
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.block_xyz
    config.sharedMemBytes = launch.shared_bytes
    attributes = []
    if launch.overlap and device.capability >= _OVERLAP_CAPABILITY:
        overlap = driver.CUlaunchAttribute()
        overlap.id = _ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        overlap.value.programmaticStreamSerializationAllowed = 1
        attributes.append(overlap)
    if launch.cluster_xyz != (1, 1, 1):
        cluster = driver.CUlaunchAttribute()
        cluster.id = _ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        extent = cluster.value.clusterDim
        extent.x, extent.y, extent.z = launch.cluster_xyz
        attributes.append(cluster)
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config
