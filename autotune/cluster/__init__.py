"""Spreads problems over many devices: this machine's, or those of a Dask cluster."""

from autotune.cluster.machine import local_backends, means_all

__all__ = ["local_backends", "means_all"]
