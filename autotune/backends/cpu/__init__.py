"""The CPU back end: the same `.cu` files, built by the host's C++ compiler."""

from autotune.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
