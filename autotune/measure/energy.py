"""The energy of a call: the device's mean power while the call repeats, times the call's time."""

import dataclasses
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from autotune.backends.protocol import Timer
from autotune.contract import ResourceError
from autotune.search.trial import Timing

SECONDS = 2.0
"""The counter moves about every 100 ms, so a shorter measurement does not repeat."""
_WARM_UP_SECONDS = 0.3
_POLL_SECONDS = 0.001
_LONGEST_TICK_SECONDS = 2.0
_SAMPLES = 16  # The device idles only between two such runs of samples.


def with_energy(timing: Timing, timer: Timer, read_joules: Callable[[], float]) -> Timing:
    """The time is taken again under the sustained load, which may lower the clocks."""
    samples: list[float] = []
    # Reading the counter takes milliseconds, in which the device must not go idle.
    with ThreadPoolExecutor(1) as background:
        watts = background.submit(mean_watts, read_joules)
        while not (samples and watts.done()):
            samples += timer(_SAMPLES)
    return dataclasses.replace(timing, energy_uj=watts.result() * Timing.of(samples).time_us)


def mean_watts(read_joules: Callable[[], float]) -> float:
    """Both ends lie on a tick of the counter, so that its coarse steps add no error."""
    time.sleep(_WARM_UP_SECONDS)
    start, first = _next_tick(read_joules)
    time.sleep(SECONDS)
    end, last = _next_tick(read_joules)
    return (last - first) / (end - start)


def _next_tick(read_joules: Callable[[], float]) -> tuple[float, float]:
    before, deadline = read_joules(), time.monotonic() + _LONGEST_TICK_SECONDS
    while (joules := read_joules()) == before:
        if time.monotonic() > deadline:
            raise ResourceError("the device's energy counter does not move")
        time.sleep(_POLL_SECONDS)
    return time.monotonic(), joules
