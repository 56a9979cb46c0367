"""The timing method, which is the same for candidates, peers and peaks."""

import math
import statistics
from collections.abc import Callable, Sequence

from autotune.backends.protocol import Timer
from autotune.contract import Device
from autotune.search.trial import Timing

_L2_MULTIPLE = 4
_MOST_SETS = 128
_MOST_CALLS = 512
REPLAY_US = 2_000.0
_LONGEST_REPLAY_US = 20_000.0
_SAMPLES_A_ROUND = 3
_HEATS, _DECIDERS = 1, 3  # rounds
_STILL_IN = 1.02


def operand_sets(device: Device, nbytes: int) -> int:
    """How many copies of `nbytes` of operands it takes to keep them out of the L2."""
    return min(math.ceil(_L2_MULTIPLE * device.l2_bytes / max(nbytes, 1)), _MOST_SETS)


def steady_timer(
    make_timer: Callable[[int], Timer], sets: int, call_us: float, replay_us: float = REPLAY_US
) -> Timer:
    """A timer with enough calls to hide the cost of starting them, in whole rotations."""
    calls = min(math.ceil(replay_us / max(call_us, 1.0)), _MOST_CALLS)
    if sets * call_us < _LONGEST_REPLAY_US:
        calls += -calls % sets
    return make_timer(calls)


def interleave(
    timers: Sequence[Timer], rounds: int, samples: int = _SAMPLES_A_ROUND
) -> list[Timing]:
    """Time contenders in turn, so that a drifting clock or temperature favours none."""
    return [Timing.of(taken) for taken in _rounds(timers, rounds, samples)]


def knockout(timers: Sequence[Timer]) -> list[Timing]:
    """As `interleave`, but a contender that is clearly behind sits out the later rounds."""
    taken = _rounds(timers, _HEATS)
    bar = _STILL_IN * min(map(statistics.median, taken))
    leaders = [index for index, samples in enumerate(taken) if min(samples) <= bar]
    later = _rounds([timers[index] for index in leaders], _DECIDERS)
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
