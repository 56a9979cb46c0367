"""What release 0.2.0 really wrote on a CPU, for the kernels of 0.2.0/program.py and one layer."""

import dataclasses
import json
import runpy
import shutil
from pathlib import Path

import pytest

import autotune
from autotune.backends import open_backend
from autotune.catalogue import decode_problem
from autotune.contract import Config
from autotune.dispatch import forget_choices, stored_race
from autotune.registry import load_registry
from autotune.store import read_results, user_store
from autotune.store.store import model_name
from autotune.studies.journal import load_studies
from tests.cli.test_cache import cache

HERE = Path(__file__).with_name("0.2.0")
RESULTS = read_results(HERE / "results.json")
WINNERS = [
    Config("blur", FINISH="larger", THREADS=64),
    Config("scale", ITEMS=16),
    Config("copy", BAD=0),
]


def for_this_cpu(name, target):
    device = dataclasses.asdict(open_backend("cpu").device)
    target.write_text(json.dumps(json.loads((HERE / name).read_text()) | {"device": device}))
    return target


@pytest.mark.parametrize("way", ["cache", "import", "pin"])
def test_the_winners_of_tunable_kernels_are_found_and_current(way, tmp_path, monkeypatch):
    export = for_this_cpu("export.json", tmp_path / "export.json")
    if way == "cache":
        for_this_cpu("results.json", user_store().path(open_backend("cpu").device))
    elif way == "import":
        cache("import", export)
    else:
        monkeypatch.setenv("AUTOTUNE_PIN", str(export))
    calls = runpy.run_path(str(HERE / "program.py"))["calls"]()
    for (kernel, args, constants), winner in zip(calls, WINNERS, strict=True):
        choice = autotune.explain(kernel, *args, **constants)
        assert (choice.config, choice.origin) == (winner, "pinned" if way == "pin" else "user")
        assert choice.time_us


def test_an_export_opens_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_CACHE_DIR", str(tmp_path / "empty"))
    done = cache("import", HERE / "export.json", "--binaries")
    assert "4 of 4 entries, 4 of 4 studies, 5 binaries" in done.stdout
    assert user_store().read(RESULTS.device).entries == RESULTS.entries
    trials = {study.op.partition("-")[0]: study.trials for study in load_studies(user_store())}
    assert {op: len(each) for op, each in trials.items()} == {
        "blur": 4,
        "copy": 2,
        "max_pool": 2,
        "scale": 2,
    }
    assert [trial.outcome for trial in trials["copy"]] == ["passed", "wrong"]


def test_a_race_still_counts_and_is_exported_and_cleared(cache_dir, tmp_path, monkeypatch):
    device = open_backend("cpu").device
    for_this_cpu("results.json", user_store().path(device))
    races = shutil.copytree(HERE / "races", cache_dir / "races" / model_name(device))
    old = json.loads(next(races.iterdir()).read_text())
    op = load_registry().ops["max_pool"]
    problem = decode_problem(op, next(e.problem for e in RESULTS.entries if e.op == op.name))
    race = stored_race(op, problem, device)
    assert [race.config, race.time_us, race.pytorch_us] == list(old.values())

    cache("export", pin := tmp_path / "pin.json")
    cache("clear", "pool")
    forget_choices()
    assert (stored_race(op, problem, device), list(races.iterdir())) == (None, [])
    monkeypatch.setenv("AUTOTUNE_PIN", str(pin))
    assert stored_race(op, problem, device) == race
