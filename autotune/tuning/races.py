"""Races a network's tuned layers against PyTorch, so that the back end can keep the faster."""

import warnings
from collections.abc import Iterable, Sequence
from importlib.util import find_spec

from autotune.backends import open_backend
from autotune.backends.protocol import Backend
from autotune.catalogue import Case
from autotune.contract import AutotuneError
from autotune.dispatch import choose, forget_choices, store_race, stored_race
from autotune.dispatch.stored import pinned_results
from autotune.registry import load_registry
from autotune.runtime.worker import Worker
from autotune.store import Race
from autotune.tuning.bench import Bench
from autotune.tuning.task import CaseRef


def race_layers(backends: Sequence[Backend], cases: Iterable[Case]) -> None:
    """Race each case that names layers, on one GPU of each model, unless its config has been."""
    layers = [case for case in cases if case.layers and case.op.peers]
    if layers and find_spec("torch") and not pinned_results():
        for backend in {x.device: x for x in backends if x.device.is_gpu}.values():
            race(backend, layers)


def race(backend: Backend, cases: Iterable[Case]) -> None:
    forget_choices()  # The winners may have come from other processes.
    # The peers compile and capture graphs, which must not disturb the caller's own.
    with Worker(_Track, backend.name) as track:
        for case in filter(lambda case: _is_due(case, backend), cases):
            try:
                verdict = track.call("race", CaseRef.of(case))
            except AutotuneError as error:
                warnings.warn(f"{case.id} is not raced against PyTorch: {error}", stacklevel=1)
            else:
                store_race(case.op, case.problem, backend.device, verdict)


def _is_due(case: Case, backend: Backend) -> bool:
    choice = choose(case.op, case.problem, backend.device)
    known = stored_race(case.op, case.problem, backend.device)
    return choice.time_us is not None and not (known and known.config == str(choice.config))


class _Track:
    def __init__(self, device: str) -> None:
        self._ops = load_registry().ops
        self._bench = Bench(open_backend(device), peers=True, clock="device", seed=0)

    def race(self, case: CaseRef) -> Race:
        result = self._bench.measure(case.resolve(self._ops))
        if not result.peers:
            raise AutotuneError("; ".join(result.peer_failures.values()))
        best_us = min(peer.time_us for peer in result.peers.values())
        return Race(str(result.choice.config), result.timing.time_us, best_us)
