"""Several jobs on one device."""

import signal

import pytest

from autotune.registry import PLUGINS_VARIABLE
from tests.faulty import plugin
from tests.faulty.harness import (
    descendants,
    eventually,
    python,
    skip_peaks,
    stored,
    survivors,
    write_catalogue,
)


@pytest.fixture
def run(backend, tmp_path, monkeypatch):
    monkeypatch.setenv(PLUGINS_VARIABLE, str(plugin.FILE))
    skip_peaks(backend)

    def run(**problems):
        catalogue = write_catalogue(tmp_path / "c.toml", **problems)
        options = "--catalog", catalogue, "--device", backend.name, "--jobs", 2
        return python("-m", "autotune", "run", *options)

    return run


def test_every_problem_is_tuned_and_a_failure_costs_only_its_own(backend, run):
    mixed = {"candidates": ["skips", "sound"]}
    with run(first={}, doomed={"candidates": ["skips"]}, last=mixed) as process:
        _, said = process.communicate(timeout=120)
    assert process.returncode == 1, said
    assert "doomed: no candidate passed" in said
    assert "Candidates: 2 passed, 2 wrong" in said
    winners = {name: e.config["fault"] for name, e in stored(backend).items() if not e.failed}
    assert winners == {"first": "sound", "last": "sound"}


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_ended_run_keeps_its_winners_and_leaves_no_process(backend, run, ending, status):
    with run(first={}, stuck={"reference": "hangs"}) as process:
        assert eventually(lambda: stored(backend) or process.poll() is not None)
        workers = descendants(process.pid)
        process.send_signal(ending)
        assert process.wait(timeout=20) == status
    assert list(stored(backend)) == ["first"]
    assert len(workers) > 4
    assert not survivors(workers)
