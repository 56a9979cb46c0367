"""The scheduler's executors: this process, processes on this machine, or a Dask cluster."""

from autotune.cluster.dask import DaskHosts
from autotune.cluster.local import local_backends, local_executor, means_all, tune_cases
from autotune.cluster.remote import RemoteExecutor

__all__ = [
    "DaskHosts",
    "RemoteExecutor",
    "local_backends",
    "local_executor",
    "means_all",
    "tune_cases",
]
