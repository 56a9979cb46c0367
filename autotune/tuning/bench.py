"""Fresh timings of what dispatch picks, beside the peers."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from autotune.backends.binaries import build
from autotune.backends.program import Program
from autotune.backends.protocol import Backend, Timer
from autotune.catalogue import Case
from autotune.dispatch import Choice, choose
from autotune.measure.buffers import RotatingBuffers, require_room, uploaded
from autotune.measure.evaluator import Evaluator
from autotune.measure.fixture import make_inputs
from autotune.measure.timing import interleave
from autotune.runtime.gpu_lock import gpu_lock
from autotune.search.trial import Timing
from autotune.tuning.status import check_alone

Clock = Literal["device", "system"]

_GPU_ROUNDS = 5


@dataclass(frozen=True)
class BenchResult:
    case: Case
    choice: Choice
    timing: Timing
    peers: dict[str, Timing]
    peer_failures: dict[str, str]


def bench_case(
    evaluator: Evaluator, case: Case, *, peers: bool, clock: Clock, seed: int
) -> BenchResult:
    """Timing is in this process, beside the peers. An unchecked config is checked first."""
    backend, op, problem = evaluator.backend, case.op, case.problem
    signature = op.tensors(problem)
    choice = choose(op, problem, backend.device)
    plan = op.plan(problem, backend.device, choice.config)
    if choice.time_us is None:  # a current entry passed when it was tuned
        check_alone(evaluator, op, problem, choice.config, plan)
        evaluator.end()
    with gpu_lock(backend):
        require_room(backend, 2 * (signature.bytes_read + signature.bytes_written))
    binaries = [build(backend.compiler, kernel) for kernel in plan.kernels]
    inputs = make_inputs(op, problem, seed)
    rivals = op.peers(problem) if peers and op.peers else {}
    timers: dict[str, Timer] = {}
    failures: dict[str, str] = {}
    with gpu_lock(backend):
        program = Program(backend, plan, signature, binaries)
        pristine = {name: uploaded(backend, array) for name, array in inputs.items()}
        rotation = RotatingBuffers(backend, signature, pristine)
        if clock == "system":
            ours = _system_timer(backend, rotation.caller(program, plan))
        else:
            ours = rotation.timer(program, plan)
        if rivals:
            from autotune.measure.peers import PeerBuffers

            tensors = PeerBuffers(backend, inputs, len(rotation.sets))
            for name, peer in rivals.items():
                try:
                    call = tensors.caller(peer)
                    timers[name] = (
                        _system_timer(backend, call) if clock == "system" else tensors.timer(call)
                    )
                except Exception as error:  # someone else's library must not end the run
                    failures[name] = f"{type(error).__name__}: {error}"
        timing, *theirs = side_by_side(backend, [ours, *timers.values()])
    return BenchResult(case, choice, timing, dict(zip(timers, theirs, strict=True)), failures)


def side_by_side(backend: Backend, timers: Sequence[Timer]) -> list[Timing]:
    return interleave(timers, _GPU_ROUNDS) if backend.device.is_gpu else interleave(timers, 3, 1)


def _system_timer(backend: Backend, call: Callable[[int], object]) -> Timer:
    """Wall-clock time of single calls, each waited for."""
    calls = 20 if backend.device.is_gpu else 1
    done = 0

    def sample() -> float:
        nonlocal done
        start = time.perf_counter()
        for index in range(done, done + calls):
            call(index)
            backend.synchronize()
        done += calls
        return 1e6 * (time.perf_counter() - start) / calls

    return lambda samples: [sample() for _ in range(samples)]
