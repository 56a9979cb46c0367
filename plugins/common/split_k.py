"""Split-K through a workspace: when it is needed, and its second kernel. See split_k.cuh."""

from pathlib import Path
from typing import Any

from autotune import Device, Launch, Plan, Source, Tensor
from autotune.plugins.common.product import Product, ceil_div

MAX_ACCUMULATED = 2**14
"""Tensor cores round toward zero, so an accumulator that takes more terms drifts too far."""

_SOURCE = Source(Path(__file__).with_name("split_k_reduce.cu"))
_THREADS, _MOST_THREADS_K = 256, 32
_SPLITS_PER_THREAD = 4  # so few that all of their loads are in flight at once


def min_splits(product: Product, existing: int) -> int:
    """The least factor on top of an `existing` K-split that keeps within `MAX_ACCUMULATED`."""
    return max(ceil_div(product.k, existing * MAX_ACCUMULATED), 1)


def kernel_args(product: Product, splits: int) -> tuple[Any, ...]:
    """The `Operands`, `Shape` and `Partials` of a kernel whose workspace has `splits` parts."""
    partials = "partials" if splits > 1 else None, product.index(product.outputs)
    return product.operands, product.shape, partials


def with_reduction(product: Product, device: Device, launch: Launch, splits: int) -> Plan:
    """`launch`, followed by the kernel that adds up its workspace if that has several parts."""
    if splits == 1:
        return Plan([launch])
    vector = min(product.vector(product.outputs if product.plain else product.n, device), 4)
    threads_k = min(1 << (ceil_div(splits, _SPLITS_PER_THREAD) - 1).bit_length(), _MOST_THREADS_K)
    threads_x = _THREADS // threads_k
    kernel = product.general_kernel(
        _SOURCE, "split_k_reduce", VECTOR=vector, THREADS_X=threads_x, THREADS_K=threads_k
    )
    operands, _, workspace = kernel_args(product, splits)
    args = operands, workspace, splits, product.result_channels
    blocks = ceil_div(product.outputs // vector, threads_x)
    reduce = Launch(kernel, blocks, (threads_x, threads_k), args, overlap=True)
    partials = Tensor((splits, product.outputs), product.accumulator_dtype)
    return Plan([launch, reduce], {"partials": partials})
