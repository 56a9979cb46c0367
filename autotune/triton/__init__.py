"""`autotune.triton.autotune`, which takes the place of `triton.autotune`. See docs/functions.md."""

from importlib.util import find_spec

if not find_spec("triton"):
    raise ImportError("autotune.triton needs Triton: install the extra cuda-autotune[triton]")

from autotune.triton.autotuner import autotune

__all__ = ["autotune"]
