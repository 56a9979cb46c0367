import dataclasses
import json
import re
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from autotune.backends import open_backend
from autotune.cli import app
from autotune.contract import Config, UsageError
from autotune.reports.figures import tuned_figures
from autotune.store import Peaks, StoreError, fingerprint, problem_fields, read_results, user_store
from autotune.store.peers import PeerComparison, load_comparisons, save_comparison
from autotune.tuning.task import TuneResult
from tests.faulty import plugin
from tests.faulty.harness import case, tune
from tests.faulty.plugin import TWICE, Twice
from tests.store.writers import DEVICE, entry

FORMAT_1 = Path(__file__).parents[1] / "store" / "format-1.json"


@pytest.fixture
def cpu():
    return open_backend("cpu").device


def cache(command, *args, device="cpu"):
    where = [] if command == "import" else ["--device", device]
    words = ["cache", command, *args, "--plugin", plugin.FILE, *where]
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def rows(done):
    return {row["id"]: row for row in json.loads(done.stdout)["results"]}


def current(device, id, fault="sound", batch=1000, **changes):
    """An entry as `run` would store it, had this candidate passed."""
    problem, config = Twice((fault,), batch), Config("loop", fault=fault)
    source = fingerprint(TWICE.plan(problem, device, config))
    fields = {"problem": problem_fields(problem), "config": config.as_dict(), "source": source}
    return entry(id, "twice", **fields | changes)


def put(device, *entries):
    with user_store().update(device) as results:
        results.put(*entries)


def held(device):
    return {entry.id: entry for entry in user_store().read(device, strict=True).entries}


def test_show_quotes_only_current_times(cpu):
    put(cpu, current(cpu, "[red]a", time_us=11.11), entry("foreign", time_us=33.33))
    put(cpu, current(cpu, "[red]a", batch=7, source="old", time_us=22.22))
    shown = cache("show").stdout
    assert re.search(r"\[red\]a +float32 +1000 +current +loop fault=sound +11\.11", shown)
    assert re.search(r"\[red\]a +float32 +7 +stale", shown)
    assert re.search(r"foreign +no plugin", shown)
    assert "22.22" not in shown
    assert "33.33" not in shown
    assert f"3 entries in {user_store().path(cpu)}" in shown
    assert list(rows(cache("show", "FAULTY", "--json"))) == ["[red]a"]


def test_verify_says_what_is_stale_and_why(backend):
    device = backend.device
    tune(backend, case(id="tuned", batch=5))
    fields = problem_fields(Twice())
    put(
        device,
        current(device, "edited", batch=1, source="old"),
        current(device, "narrowed", batch=2, config={"algorithm": "loop", "fault": "gone"}),
        current(device, "renamed", problem=fields | {"width": 3}),
        current(device, "widened", problem={"batch": 1000}),
        entry("foreign"),
    )
    before = user_store().path(device).read_bytes()
    done = cache("verify", "--json", device=backend.name)
    expected = {
        "tuned": ("current", "", True),
        "edited": ("stale", "code or their launches have changed", True),
        "narrowed": ("stale", "fault='gone' is not in the space", False),
        "renamed": ("stale", "there is no field 'width'", False),
        "widened": ("current", "", True),
        "foreign": ("no plugin", "no installed plugin has the op 'scale'", False),
    }
    for id, (status, reason, timed) in expected.items():
        row = rows(done)[id]
        assert (row["status"], bool(row["fresh_time_us"])) == (status, timed), row
        assert reason in row["reason"]
    assert done.exit_code == 0
    assert user_store().path(device).read_bytes() == before


def test_verify_fails_a_winner_that_has_gone_wrong(backend):
    device = backend.device
    put(device, current(device, "a", "skips"), current(device, "b", "illegal_address"))
    put(device, current(device, "c"))
    done = cache("verify", device=backend.name)
    assert done.exit_code == 1
    assert "a: failed: wrong: y[997] was never written" in done.stderr
    assert "b: failed: crashed" in done.stderr
    assert "3 entries, 2 failed, 1 current" in done.stderr
    assert re.search(r"c +float32 +1000 +current +loop fault=sound +2\.50 +[\d.,]+", done.stdout)
    shown = rows(cache("show", "--json", device=backend.name))
    assert [shown[id]["status"] for id in "abc"] == ["failed", "failed", "current"]


def test_verify_fails_if_it_can_check_nothing(cpu):
    assert cache("verify").exit_code == 0
    put(cpu, entry("saxpy_1000", "saxpy-0123abcd"))
    done = cache("verify")
    assert done.exit_code == 1
    assert "1 entry could not be checked" in done.stderr


def test_a_bad_timeout_or_export_path_gets_a_message(tmp_path):
    refused = cache("verify", "--timeout", "nan")
    assert refused.exit_code == 2
    assert "'nan' is not a time" in refused.stderr
    with pytest.raises(StoreError, match=r"cannot write .*too long"):
        cache("export", tmp_path / ("x" * 300))


def test_a_damaged_file_is_neither_verified_nor_exported(cpu, tmp_path):
    user_store().path(cpu).write_text("{")
    for command in (["verify"], ["export", tmp_path / "out.json"]):
        with pytest.raises(StoreError, match="is damaged"):
            cache(*command)


def test_import_keeps_the_current_entry_and_then_the_faster(cpu, tmp_path):
    def pair(name, batch, ours, theirs):
        return [current(cpu, name, batch=batch, **changes) for changes in (ours, theirs)]

    ours, theirs = zip(
        pair("faster", 1, {"time_us": 2}, {"time_us": 1}),
        pair("slower", 2, {"time_us": 3}, {"time_us": 4}),
        pair("fresher", 3, {"time_us": 5, "source": "old"}, {"time_us": 6}),
        pair("staler", 4, {"time_us": 8}, {"time_us": 7, "source": "old"}),
        strict=True,
    )
    put(cpu, *theirs, entry("theirs", time_us=9, unknown={"note": "kept"}))
    with user_store().update(cpu) as results:
        results.peaks = Peaks(1.0, 2.0)
    assert "Exported 5 entries" in cache("export", tmp_path / "out.json").stdout
    cache("clear")
    put(cpu, *ours, entry("ours", time_us=10))

    assert "Imported 3 of 5 entries" in cache("import", tmp_path / "out.json").stdout
    times = {id: entry.time_us for id, entry in held(cpu).items()}
    assert times == {"faster": 1, "slower": 3, "fresher": 6, "staler": 8, "theirs": 9, "ours": 10}
    assert held(cpu)["theirs"].unknown == {"note": "kept"}
    assert user_store().read(cpu).peaks == Peaks(1.0, 2.0)
    assert "Imported 0 of 5 entries" in cache("import", tmp_path / "out.json").stdout


def test_import_without_the_plugin_keeps_an_entry_of_other_source(cpu, tmp_path):
    put(cpu, entry("foreign", time_us=1, source="old"))
    cache("export", tmp_path / "old.json")
    put(cpu, entry("foreign", time_us=2, source="new"))
    cache("import", tmp_path / "old.json")
    assert held(cpu)["foreign"].source == "new"


def test_import_files_results_under_their_own_device(cpu):
    cache("import", FORMAT_1)
    assert (user_store().folder / "example-gpu-sm_90-132.json").read_text() == FORMAT_1.read_text()
    assert not held(cpu)


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), ("{", "damaged"), ('{"format": 9}', "newer")]
)
def test_one_bad_file_stops_an_import_before_it_starts(tmp_path, content, cause):
    bad = tmp_path / "bad.json"
    if content:
        bad.write_text(content)
    with pytest.raises(UsageError, match=f"bad.json.*{cause}"):
        cache("import", FORMAT_1, bad)
    assert not user_store().files()


def test_export_takes_the_chosen_families_and_merges(cpu, tmp_path):
    put(cpu, current(cpu, "a"), entry("b", "max_pool"), entry("foreign"))
    file = tmp_path / "out.json"
    file.touch()
    for family, ids in (("faulty", {"a"}), ("pool", {"a", "b"})):
        cache("export", file, family)
        assert {entry.id for entry in read_results(file).entries} == ids


def test_export_overwrites_nothing(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    other = Path(shutil.copy(FORMAT_1, tmp_path))
    refusals = {notes: "not an export", other: "another device", tmp_path: "not a regular file"}
    for target, refusal in refusals.items():
        with pytest.raises(UsageError, match=refusal):
            cache("export", target)
    assert (notes.read_text(), other.read_bytes()) == ("mine", FORMAT_1.read_bytes())


def test_clear_forgets_entries_and_studies_of_just_what_it_is_given(cpu):
    store, other = user_store(), dataclasses.replace(DEVICE, name="other")
    put(cpu, current(cpu, "a"), entry("b", "max_pool"), entry("foreign"))
    put(other, entry("elsewhere"))
    studies = [store.studies(*key) for key in ((cpu, "twice"), (cpu, "max_pool"), (other, "twice"))]
    for folder in studies:
        folder.mkdir(parents=True)
    for op in ("twice", "max_pool"):
        times = {"time_us": 1.0, "spread_us": 0.0, "peers_us": {}}
        race = PeerComparison(id=op, op=op, problem={}, config={}, source="", versions={}, **times)
        save_comparison(store, cpu, Peaks(1.0, 1.0), Twice(), race)

    assert "Removed 1 entry" in cache("clear", "faulty").stdout
    assert held(cpu).keys() == {"b", "foreign"}
    assert [folder.exists() for folder in studies] == [False, True, True]
    assert [race.op for race in load_comparisons(store)[0].comparisons] == ["max_pool"]

    assert "Removed 2 entries" in cache("clear").stdout
    assert (held(cpu), list(held(other))) == ({}, ["elsewhere"])
    assert [folder.exists() for folder in studies] == [False, False, True]


def test_a_cleared_problem_is_searched_afresh(cpu):
    backend = open_backend("cpu")
    tune(backend, case())
    assert any(user_store().studies(cpu, "twice").iterdir())
    cache("clear", "faulty")
    assert not [file for file in (user_store().folder / "studies").rglob("*") if file.is_file()]


def test_clear_deletes_binaries_only_when_asked(cache_dir):
    binary = cache_dir / "binaries" / ("0f" * 20)
    binary.parent.unlink()  # the link to those that all tests share
    binary.parent.mkdir()
    binary.touch()
    binary.with_name("my-program").touch()
    cache("clear")
    assert binary.exists()
    cache("clear", "--binaries")
    assert [file.name for file in binary.parent.iterdir()] == ["my-program"]


def test_a_stored_time_of_zero_has_no_rates(cpu):
    tuned = TuneResult(case=case(), entry=current(cpu, "case", time_us=0.0), skipped=True)
    row = tuned_figures(tuned, cpu, Peaks(1.0, 1.0))
    assert [row[key] for key in ("time_us", "gbps", "share", "gain")] == [0, None, None, None]


def test_a_peak_of_zero_is_refused_by_name(tmp_path):
    (tmp_path / "zero.json").write_text(FORMAT_1.read_text().replace("3000.0", "0"))
    with pytest.raises(UsageError, match=r"> 0.*peaks\.read_gbps"):
        cache("import", tmp_path / "zero.json")
