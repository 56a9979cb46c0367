"""When PyTorch lets a float32 convolution round its products to TF32."""

import os
from functools import cache
from typing import Any

import torch

_cudnn: Any = torch.backends.cudnn


def allows_tf32() -> bool:
    # This follows `cudnn.allow_tf32` too, which raises if read after the newer setting is used.
    return bool(_cudnn.conv.fp32_precision == "tf32" and _cudnn.enabled and not _is_overridden())


@cache  # NVIDIA's libraries read it once, too.
def _is_overridden() -> bool:
    return os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"
