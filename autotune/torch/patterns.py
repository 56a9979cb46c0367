"""What a plugin's `autotune_torch_patterns` is written with. See docs/patterns.md."""

from autotune.torch.compile.builder import Builder
from autotune.torch.compile.chains import ACTIVATIONS, activation_of, only_user, share_a_checkpoint
from autotune.torch.compile.nodes import (
    CAST,
    RESHAPES,
    are_alike,
    arguments,
    is_frozen,
    is_kernel_result,
    is_pointwise,
    is_view,
    items,
    original,
    readers,
    value,
)
from autotune.torch.compile.plugins import Match, Patterns
from autotune.torch.compile.strides import are_equal

__all__ = [
    "ACTIVATIONS",
    "CAST",
    "RESHAPES",
    "Builder",
    "Match",
    "Patterns",
    "activation_of",
    "are_alike",
    "are_equal",
    "arguments",
    "is_frozen",
    "is_kernel_result",
    "is_pointwise",
    "is_view",
    "items",
    "only_user",
    "original",
    "readers",
    "share_a_checkpoint",
    "value",
]
