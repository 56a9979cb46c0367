"""Fresh timings of what dispatch picks, beside the peers."""

import importlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from autotune.backends.binaries import build
from autotune.backends.program import Program
from autotune.backends.protocol import Backend, Timer
from autotune.catalogue import Case
from autotune.dispatch import Choice, choose
from autotune.measure.buffers import RotatingBuffers, require_room
from autotune.measure.evaluator import Evaluator
from autotune.measure.fixture import device_inputs
from autotune.measure.operands import placed
from autotune.measure.peaks import measure_peaks
from autotune.measure.timing import interleave, wall_clock_timer
from autotune.runtime.gpu_lock import gpu_lock
from autotune.search.trial import Timing
from autotune.store import StoreError, fingerprint, problem_fields, user_store
from autotune.store.peers import PeerComparison, save_comparison
from autotune.tuning.settings import Settings

Clock = Literal["device", "system"]

_GPU_ROUNDS = 5
_MOST_RETRIES = 2
_SPREADS = 2
_LEAST_NOISE = 0.05  # Two runs differ by more than the samples within either do.


@dataclass(frozen=True)
class BenchResult:
    case: Case
    choice: Choice
    timing: Timing
    peers: dict[str, Timing]
    peer_failures: dict[str, str]


class Bench:
    """Times in this process, beside the peers, once the evaluator has passed the config."""

    def __init__(self, backend: Backend, *, peers: bool, clock: Clock, seed: int) -> None:
        self._backend, self._peers, self._clock, self._seed = backend, peers, clock, seed
        self._versions = _peer_versions(backend) if peers else {}
        with gpu_lock(backend):
            self.peaks = measure_peaks(backend)  # The stored ones may be another card's.
        self._evaluator = Evaluator(backend, Settings.timeout)

    def measure(self, case: Case, before: Timing | None = None) -> BenchResult:
        """A slowdown from `before` must repeat, since one disturbed timing must fail no build."""
        result = self._measure_once(case)
        for _ in range(_MOST_RETRIES):
            if before and looks_slower(result.timing, before):
                result = min(result, self._measure_once(case), key=lambda r: r.timing.time_us)
        if result.peers and self._clock == "device":  # The report's other times are by this clock.
            self._save_comparison(result)
        return result

    def _measure_once(self, case: Case) -> BenchResult:
        backend, op, problem = self._backend, case.op, case.problem
        signature, choice = op.tensors(problem), choose(op, problem, backend.device)
        plan = op.plan(problem, backend.device, choice.config)
        if choice.time_us is None:  # A current entry passed its checks when it was tuned.
            self._evaluator.verify(case, choice.config, plan)
            self._evaluator.unload()
        with gpu_lock(backend):
            require_room(backend, 2 * (signature.bytes_read + signature.bytes_written))
        binaries = [build(backend.compiler, kernel) for kernel in plan.kernels]
        inputs = device_inputs(op, problem, self._seed)
        peers = op.peers(problem) if self._peers and op.peers else {}
        timers: dict[str, Timer] = {}
        failures: dict[str, str] = {}
        with gpu_lock(backend):
            program = Program(backend, plan, signature, binaries)
            pristine = {n: placed(backend, x, inputs[n]) for n, x in signature.inputs.items()}
            buffers = RotatingBuffers(backend, signature, pristine)
            if wall_clock := self._clock == "system":
                ours = wall_clock_timer(backend, buffers.caller(program, plan), buffers.resetter(1))
            else:
                ours = buffers.timer(program, plan)
            if peers:
                from autotune.measure.peers import PeerBuffers

                tensors = PeerBuffers(backend, buffers)
                for name, peer in peers.items():
                    try:
                        timers[name] = tensors.timer(peer, wall_clock=wall_clock)
                    except Exception as error:  # Someone else's library must not end the run.
                        failures[name] = f"{type(error).__name__}: {error}"
            timing, *theirs = side_by_side(backend, [ours, *timers.values()])
        return BenchResult(case, choice, timing, dict(zip(timers, theirs, strict=True)), failures)

    def _save_comparison(self, result: BenchResult) -> None:
        case, config, device = result.case, result.choice.config, self._backend.device
        comparison = PeerComparison(
            id=case.id,
            op=case.op.name,
            problem=problem_fields(case.problem),
            config=config.as_dict(),
            time_us=round(result.timing.time_us, 3),
            spread_us=round(result.timing.spread_us, 3),
            peers_us={name: round(peer.time_us, 3) for name, peer in result.peers.items()},
            source=fingerprint(case.op.plan(case.problem, device, config)),
            versions=self._versions,
        )
        try:
            save_comparison(user_store(), device, self.peaks, case.problem, comparison)
        except StoreError as error:
            warnings.warn(f"the peers' times are not kept: {error}", stacklevel=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._evaluator.__exit__()


def side_by_side(backend: Backend, timers: Sequence[Timer]) -> list[Timing]:
    return interleave(timers, _GPU_ROUNDS) if backend.device.is_gpu else interleave(timers, 3, 1)


def looks_slower(now: Timing, before: Timing) -> bool:
    return now.time_us > (1 + _LEAST_NOISE) * before.time_us


def is_slower(now: Timing, before: Timing) -> bool:
    noise_us = _SPREADS * (now.spread_us + before.spread_us)
    return looks_slower(now, before) and now.time_us - before.time_us > noise_us


def _peer_versions(backend: Backend) -> dict[str, str]:
    """A missing PyTorch fails here, once, and not for each problem."""
    torch = importlib.import_module("autotune.measure.peers").torch
    return backend.versions() | {"torch": str(torch.__version__)}
