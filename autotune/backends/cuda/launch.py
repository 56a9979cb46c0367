"""Loads cubins and launches their kernels."""

import ctypes
import math
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

from cuda.bindings import driver

from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import Binary
from autotune.backends.cuda.driver import call, failure, using
from autotune.backends.protocol import Slot, Step
from autotune.contract import Device, DeviceError, Launch

_FUNCTION = driver.CUfunction_attribute
_DYNAMIC_SHARED = _FUNCTION.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_BLOCK_LIMITS = _FUNCTION.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, _DYNAMIC_SHARED
_ATTRIBUTE = driver.CUlaunchAttributeID
_NO_CONTEXT = driver.CUresult.CUDA_ERROR_INVALID_CONTEXT
_OVERLAP_CAPABILITY = 90
_STREAM_OFFSET = 32  # That of `hStream` in a `CUlaunchConfig`.


def bind(
    context: Any,
    device: Device,
    binary: Binary,
    launch: Launch,
    arguments: ArgumentBlock,
    instance: Hashable,
) -> Step:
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
    if is_cooperative := binary.is_cooperative is True:
        _require_room_for_grid(context, device, function, launch)
    config = _launch_config(launch, device, is_cooperative)
    pointers = map(ctypes.c_void_p.from_param, (config.getPtr(), int(function), arguments.address))
    enqueue = partial(_library().cuLaunchKernelEx, *pointers, None)
    stream = ctypes.c_uint64.from_address(config.getPtr() + _STREAM_OFFSET)
    return _step(context, enqueue, stream, config, arguments)


def bind_zeroing(context: Any, nbytes: int) -> tuple[Slot, Step]:
    address, stream = ctypes.c_uint64(), ctypes.c_uint64()
    enqueue = partial(_library().cuMemsetD8Async, address, 0, ctypes.c_size_t(nbytes), stream)
    return _slot(address), _step(context, enqueue if nbytes else int, stream)


def _step(context: Any, enqueue: Callable[[], int], stream: ctypes.c_uint64, *kept: object) -> Step:
    def recover(status: int, kept: object = kept) -> None:  # The default keeps them alive.
        if status == _NO_CONTEXT:  # A thread has no context until it first uses the runtime.
            call(driver.cuCtxSetCurrent, context)
            status = enqueue()
        if status:
            raise failure(driver.CUresult(status))

    return Step(enqueue, _slot(stream), recover)


def _slot(word: ctypes.c_uint64) -> Slot:
    return memoryview(word).cast("B").cast("l")


def address_of(
    context: Any, device: Device, binary: Binary, symbol: str, instance: Hashable
) -> int:
    with using(context):
        module, _ = _load(int(context), binary, device.shared_bytes, instance)
        return int(call(driver.cuModuleGetGlobal, module, symbol.encode()))


@cache
def _library() -> Any:
    """Through ctypes, which can convert the arguments once. cuda-bindings does so on each call."""
    return ctypes.CDLL("libcuda.so.1")


@cache  # A module is never unloaded: a captured graph may launch its function at any later time.
def _load(context: int, binary: Binary, shared_limit: int, instance: Hashable) -> tuple[Any, Any]:
    module = call(driver.cuModuleLoadData, binary.image)
    function = call(driver.cuModuleGetFunction, module, binary.symbol.encode())
    static = call(
        driver.cuFuncGetAttribute, _FUNCTION.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function
    )
    call(driver.cuFuncSetAttribute, function, _DYNAMIC_SHARED, shared_limit - static)
    return module, function


def _require_room_for_grid(context: Any, device: Device, function: Any, launch: Launch) -> None:
    occupancy = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
    with using(context):
        each = call(occupancy, function, math.prod(launch.block_xyz), launch.shared_bytes)
    if (blocks := math.prod(launch.grid_xyz)) > (most := each * device.multiprocessors):
        raise DeviceError(
            f"too many resources requested: {launch.kernel.name} has a grid.sync(), so its "
            f"{blocks:,} blocks must all run at once, and only {most:,} can"
        )


def _launch_config(launch: Launch, device: Device, is_cooperative: bool) -> Any:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid_xyz
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.block_xyz
    config.sharedMemBytes = launch.shared_bytes
    attributes = []
    if is_cooperative:
        cooperative = driver.CUlaunchAttribute()
        cooperative.id = _ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        cooperative.value.cooperative = 1
        attributes.append(cooperative)
    elif launch.overlap and device.capability >= _OVERLAP_CAPABILITY:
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
