"""When PyTorch lets a float32 layer round its products to TF32."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

_cudnn: Any = torch.backends.cudnn


def conv_allows_tf32() -> bool:
    # This follows `cudnn.allow_tf32` too, which raises if read after the newer setting is used.
    return bool(_cudnn.conv.fp32_precision == "tf32" and _cudnn.enabled and not _is_overridden())


def matmul_allows_tf32() -> bool:
    # This follows `set_float32_matmul_precision` too.
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32" and not _is_overridden())


def tf32_option(x: torch.Tensor, setting: Callable[[], bool]) -> object:
    """As in cuDNN and cuBLAS, each call reads the setting."""
    return setting if x.is_cuda and x.dtype == torch.float32 else False


@cache  # NVIDIA's libraries read it once, too.
def _is_overridden() -> bool:
    return os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"
