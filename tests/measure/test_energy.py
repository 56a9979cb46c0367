"""Power from a counter that moves in coarse steps, on a make-believe clock."""

import pytest

from autotune.contract import ResourceError
from autotune.measure import energy
from autotune.search.trial import Timing


class Clock:
    now = 0.037

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(energy, "time", clock := Clock())
    return clock


@pytest.mark.parametrize("tick", [0.02, 0.1, 0.37])
def test_a_call_s_energy_is_the_power_times_its_sustained_time(clock, tick):
    def read_joules():
        return 5000 + 400 * (clock.now // tick * tick)

    timing = energy.with_energy(Timing(9.0, 0.1), lambda samples: [10.0] * samples, read_joules)
    assert timing == Timing(9.0, 0.1, pytest.approx(4000, rel=0.001))


def test_a_counter_that_stands_still_is_the_machine_s_trouble(clock):
    with pytest.raises(ResourceError, match="does not move"):
        energy.mean_watts(lambda: 7.0)
