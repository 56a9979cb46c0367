"""What `bench` does with its timings, which are scripted here."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from autotune.backends import open_backend
from autotune.cli import app
from autotune.contract import DeviceError, UsageError
from autotune.dispatch import choose
from autotune.search.trial import Timing
from autotune.store import Peaks, user_store
from autotune.store.peers import drop_comparisons, load_comparisons
from autotune.tuning import bench
from autotune.tuning.bench import BenchResult

SAXPY = Path(__file__).parents[2] / "examples" / "saxpy.py"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Benches a problem for each keyword, which lists what its measurements will give."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bench, "_peer_versions", lambda backend: {})
    monkeypatch.setattr(bench, "measure_peaks", lambda backend: Peaks(1, 1))

    def run(*args, spread_us=0.1, **script):
        def measure(self, case):
            if isinstance(time_us := script[case.id].pop(0), Exception):
                raise time_us
            choice = choose(case.op, case.problem, self._backend.device)
            rivals = {"rival": Timing(2 * time_us, 0)} if self._peers else {}
            return BenchResult(case, choice, Timing(time_us, spread_us), rivals, {})

        monkeypatch.setattr(bench.Bench, "_measure_once", measure)
        rows = (f'[[problem]]\nid = "{name}"\nop = "saxpy"\nn = {ord(name)}\n' for name in script)
        Path("problems.toml").write_text("".join(rows))
        options = ["--plugin", str(SAXPY), "--catalog", "problems.toml", "--device", "cpu"]
        return CliRunner().invoke(app, ["bench", *options, *args], catch_exceptions=False)

    return run


@pytest.mark.parametrize("fault", [DeviceError("out of memory"), KeyError("out of memory")])
def test_a_failure_costs_one_problem_and_the_exit_status(run, fault):
    done = run("--json", a=[fault], b=[5.0])
    failed, timed = json.loads(done.stdout)["results"]
    assert (done.exit_code, failed["time_us"], timed["time_us"]) == (1, None, 5.0)
    assert "out of memory" in failed["failure"]
    assert "error: a: " in done.stderr
    assert ["a", "failed"] in map(str.split, run(a=[fault], b=[5.0]).stdout.splitlines())


@pytest.mark.parametrize(
    ("times", "spread_us", "slower"),
    [
        ([50.0], 0.1, False),
        ([104.0], 0.1, False),
        ([120.0] * 3, 11.0, False),
        ([150.0, 101.0], 0.1, False),
        ([107.0, 106.0, 108.0], 0.1, True),
    ],
)
def test_compare_flags_a_slowdown_that_repeats_beyond_the_noise(run, times, spread_us, slower):
    Path("old.json").write_text(run("--json", a=[100.0]).stdout)
    done = run("--compare", "old.json", "--json", spread_us=spread_us, a=times[:], b=[900.0])
    known, new = json.loads(done.stdout)["results"]
    assert (done.exit_code, known["slower"]) == (slower, slower)
    assert known["change"] == pytest.approx(min(times) / 100 - 1)
    assert (new["old_time_us"], new["slower"]) == (None, False)
    assert ("too noisy to tell" in done.stderr) == (spread_us > 1)
    assert "not compared: b" in done.stderr
    assert ("a: 6.0% slower, from 100.00 µs to 106.00 µs" in done.stderr) == slower


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_compare_reads_what_a_windows_shell_saved(run, encoding):
    Path("old.json").write_text(run("--json", a=[100.0]).stdout, encoding, newline="\r\n")
    row = run("--compare", "old.json", a=[200.0] * 3).stdout.splitlines()[-1]
    assert row.split()[-3:] == ["100.00", "+100.0%", "slower"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"name": "', '"name": "Another ', "was measured on Another "),
        ('"timing": "device"', '"timing": "system"', "was measured with --timing system"),
        ('"n": 97', '"n": 1', "has none of these problems"),
        ('"time_us": 100.0', '"time_us": NaN', "is not the output of `bench --json`"),
        ('"results"', "", "is not the output of `bench --json`"),
    ],
)
def test_compare_refuses_what_is_not_comparable_before_it_times(run, old, new, words):
    Path("old.json").write_text(run("--json", a=[100.0]).stdout.replace(old, new))
    with pytest.raises(UsageError, match=f"old.json {words}"):
        run("--compare", "old.json", a=[])


def test_the_peers_latest_device_times_are_kept(run):
    def kept():
        (held,) = load_comparisons(user_store())
        return [(race.id, race.time_us, race.peers_us) for race in held.comparisons]

    run("--peers", a=[1.0], b=[2.0])
    run("--peers", a=[3.0])
    run("--peers", "--timing", "system", a=[4.0])
    run(b=[5.0])
    assert kept() == [("a", 3.0, {"rival": 6.0}), ("b", 2.0, {"rival": 4.0})]
    drop_comparisons(user_store(), open_backend("cpu").device, {"max_pool"})
    assert len(kept()) == 2
    drop_comparisons(user_store(), open_backend("cpu").device, None)
    assert kept() == []


def test_compare_refuses_a_huge_file_without_reading_it_all(run):
    with Path("old.json").open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(UsageError, match="at most 64 MiB"):
        run("--compare", "old.json", a=[])
