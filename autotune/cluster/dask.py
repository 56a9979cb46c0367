"""The workers of a Dask cluster, as `Hosts`.

Requests go by `Client.run`, and not as Dask tasks. A task would hold one of the worker's threads,
of which there may be fewer than GPUs, and Dask's scheduler would need autotune to unpack it.
"""

import asyncio
import contextlib
import logging
import uuid
from concurrent.futures import CancelledError, wait
from functools import partial
from typing import Any

from autotune.cluster.host import answer, cancel
from autotune.contract import AutotuneError, UsageError
from autotune.runtime.background import in_background
from autotune.tuning.executor import HostLost

_CONNECT_SECONDS = 5
_REPLY_SECONDS = 60


class DaskHosts:
    patience = 10.0  # A nanny takes a few seconds to restart its worker.

    def __init__(self, address: str) -> None:
        try:
            import distributed
            from distributed.comm.addressing import get_address_host_port
        except ImportError:
            extra = 'in a clone of autotune: pip install ".[cluster]"'
            raise UsageError(f"--scheduler needs Dask; {extra}") from None
        try:
            get_address_host_port(address := address.strip())
        except (ValueError, NotImplementedError):
            wanted = "an address such as tcp://node1:8786"
            raise UsageError(f"--scheduler needs {wanted}, not {address!r}") from None
        self.name = f"the cluster at {address}"
        self._run = uuid.uuid4().hex
        self._names: dict[str, str] = {}
        for logger in ("distributed", "distributed.client"):  # We report its faults ourselves.
            logging.getLogger(logger).setLevel(logging.CRITICAL)
        connect = partial(
            distributed.Client, address, timeout=_CONNECT_SECONDS, set_as_default=False
        )
        try:
            # Dask's own limit does not cover a port that accepts and then says nothing.
            self._client: Any = in_background(connect).result(_CONNECT_SECONDS + 1)
        except Exception as error:  # The error depends on the transport, and on who answers.
            why = str(error) or "it does not answer"
            raise UsageError(f"cannot reach a Dask scheduler at {address}: {why}") from None

    def present(self) -> dict[str, str]:
        try:
            if self._client.status != "running":
                raise ConnectionError("the connection was closed")
            present = self._client.nthreads(callback_timeout=_REPLY_SECONDS)
            if present.keys() - self._names.keys():
                for address, about in self._client.scheduler_info(n_workers=-1)["workers"].items():
                    known_as = "" if about["name"] == address else f"{about['name']} at "
                    self._names[address] = f"worker {known_as}{address}"
        except (OSError, RuntimeError, CancelledError) as error:
            raise AutotuneError(f"lost {self.name}: {error}; finished problems are kept") from None
        return {address: self._names[address] for address in present if address in self._names}

    def call(self, address: str, request: str, *args: object) -> Any:
        try:
            return self._client.run(_serve, self._run, request, *args, workers=[address])[address]
        except AutotuneError:
            raise
        except (OSError, CancelledError) as error:
            raise HostLost(str(error)) from None
        except Exception as error:
            raise AutotuneError(f"it cannot run autotune: {error}") from None

    def close(self) -> None:
        stop = partial(self._client.run, cancel, self._run, on_error="ignore")
        # A worker that is out of reach stops when it has finished its problem.
        wait([in_background(stop)], _CONNECT_SECONDS)
        with contextlib.suppress(Exception):
            self._client.close(timeout=_CONNECT_SECONDS)


async def _serve(run: str, request: str, *args: object) -> Any:
    """The worker's side, which must leave its event loop free for heartbeats."""
    try:
        return await asyncio.wrap_future(in_background(lambda: answer(run, request, *args)))
    except asyncio.CancelledError:  # The worker is closing.
        cancel(run)
        raise
