"""Spreads problems over many devices: this machine's, or those of a Dask cluster."""

from autotune.cluster.dask_fleet import DaskFleet
from autotune.cluster.devices import local_backends, means_all
from autotune.cluster.fleet import LocalFleet
from autotune.cluster.spread import Finished, Spread

__all__ = ["DaskFleet", "Finished", "LocalFleet", "Spread", "local_backends", "means_all"]
