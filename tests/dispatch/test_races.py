import pytest

from autotune.backends import open_backend
from autotune.contract import AutotuneError
from autotune.dispatch import races_digest, store_race, stored_race
from autotune.store import Race, shipped_store
from tests.cli.test_cache import cache, current, put
from tests.faulty.harness import case, tune
from tests.faulty.plugin import TWICE, Twice

WON, LOST = Race("loop", time_us=1, pytorch_us=2), Race("loop", time_us=3, pytorch_us=2)
PROBLEM = Twice(("sound",), 1000)


@pytest.fixture
def cpu():
    return open_backend("cpu").device


def test_a_pin_alone_decides(cpu, tmp_path, monkeypatch):
    put(cpu, current(cpu, "a"))
    cache("export", unraced := tmp_path / "unraced.json")
    store_race(TWICE, PROBLEM, cpu, WON)
    cache("export", raced := tmp_path / "raced.json")
    digest = races_digest()
    store_race(TWICE, PROBLEM, cpu, LOST)
    assert stored_race(TWICE, PROBLEM, cpu).pytorch_won
    assert races_digest() != digest
    monkeypatch.setenv("AUTOTUNE_PIN", str(raced))
    assert (stored_race(TWICE, PROBLEM, cpu), races_digest()) == (WON, digest)
    monkeypatch.setenv("AUTOTUNE_PIN", str(unraced))
    assert stored_race(TWICE, PROBLEM, cpu) is None


def test_a_race_needs_an_entry_and_serves_no_other_problem(cpu):
    with pytest.raises(AutotuneError, match="must be tuned before"):
        store_race(TWICE, PROBLEM, cpu, WON)
    with shipped_store().update(cpu) as shipped:
        shipped.put(current(cpu, "a"))
    store_race(TWICE, PROBLEM, cpu, WON)
    assert stored_race(TWICE, PROBLEM, cpu) == WON
    assert stored_race(TWICE, Twice(("sound",), 999), cpu) is None


def test_a_race_outlives_another_search(cpu):
    put(cpu, current(cpu, "case", source="old", race=LOST))
    tune(open_backend("cpu"), case("sound"))
    assert stored_race(TWICE, PROBLEM, cpu) == LOST
