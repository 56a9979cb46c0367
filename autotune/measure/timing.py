"""The timing method, which is the same for candidates, peers and peaks."""

import math
import statistics
import time
from collections.abc import Callable, Sequence

from autotune.backends.protocol import Backend, Reset, Timer
from autotune.contract import Device
from autotune.search.trial import Timing

MOST_CALLS = 512
REPLAY_US = 2_000.0
_L2_MULTIPLE = 4
_MOST_SETS = 128
_LONGEST_REPLAY_US = 20_000.0
_SAMPLES_A_ROUND = 3
_FIRST_ROUNDS, _LATER_ROUNDS = 1, 3
_NEAR_THE_LEAD = 1.02
_PAUSES = (0.02, 0.1, 0.3)  # These seconds of rest let a throttled clock recover.


def operand_sets(device: Device, nbytes: int) -> int:
    """How many copies of `nbytes` of operands it takes to keep them out of the L2."""
    return min(math.ceil(_L2_MULTIPLE * device.l2_bytes / max(nbytes, 1)), _MOST_SETS)


def steady_timer(
    make_timer: Callable[[int], Timer],
    sets: int,
    call_us: float,
    replay_us: float = REPLAY_US,
    most_calls: int = 2 * MOST_CALLS,
) -> Timer:
    """A timer with enough calls to hide the cost of starting them, in whole rotations."""
    calls = min(math.ceil(replay_us / max(call_us, 1.0)), MOST_CALLS)
    if sets * call_us < _LONGEST_REPLAY_US:
        calls += -calls % sets
    return make_timer(min(calls, most_calls))


class Unthrottled:
    """Makes timers take their samples again if the device's clock was throttled meanwhile."""

    def __init__(self, is_throttled: Callable[[], bool]) -> None:
        self._is_throttled, self._recovers = is_throttled, True

    def __call__(self, timer: Timer) -> Timer:
        def sample(count: int) -> list[float]:
            samples = timer(count)
            for pause in _PAUSES * self._recovers:
                if not self._is_throttled():
                    return samples
                time.sleep(pause)
                samples = timer(count)
            # A card that no rest helps always runs like this, so these are its true times.
            self._recovers = not self._is_throttled()
            return samples

        return sample


def wall_clock_timer(backend: Backend, call: Callable[[int], object], reset: Reset) -> Timer:
    """A timer for single calls, each waited for. `reset` restores the operands of `call(0)`."""
    calls = 20 if backend.device.is_gpu else 1
    done = 0

    def one_call() -> float:
        nonlocal done
        if reset:
            reset()
            backend.synchronize()
        start = time.perf_counter()
        call(0 if reset else done)
        backend.synchronize()
        done += 1
        return 1e6 * (time.perf_counter() - start)

    return lambda samples: [sum(one_call() for _ in range(calls)) / calls for _ in range(samples)]


def interleave(
    timers: Sequence[Timer], rounds: int, samples: int = _SAMPLES_A_ROUND
) -> list[Timing]:
    """Time contenders in turn, so that a drifting clock or temperature favours none."""
    return [Timing.of(taken) for taken in _rounds(timers, rounds, samples)]


def interleave_leaders(timers: Sequence[Timer]) -> list[Timing]:
    """As `interleave`, but a contender that is clearly behind is left out of the later rounds."""
    taken = _rounds(timers, _FIRST_ROUNDS)
    bar = _NEAR_THE_LEAD * min(map(statistics.median, taken))
    leaders = [index for index, samples in enumerate(taken) if min(samples) <= bar]
    later = _rounds([timers[index] for index in leaders], _LATER_ROUNDS)
    for index, samples in zip(leaders, later, strict=True):
        taken[index] += samples
    return [Timing.of(samples) for samples in taken]


def _rounds(
    timers: Sequence[Timer], rounds: int, samples: int = _SAMPLES_A_ROUND
) -> list[list[float]]:
    taken: list[list[float]] = [[] for _ in timers]
    for turn in range(rounds):
        for index in range(len(timers)):
            contender = (index + turn) % len(timers)
            taken[contender] += timers[contender](samples)
    return taken
