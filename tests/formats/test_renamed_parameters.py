"""Convolution's configs as release 0.2.0 wrote them, under the names that it had for parameters."""

import hashlib
import json
import shutil
from pathlib import Path

import msgspec
import pytest

from autotune.catalogue import decode_problem
from autotune.contract import Config
from autotune.dispatch import choose, stored_race
from autotune.registry import load_registry
from autotune.store import read_results, user_store
from autotune.store.peers import load_comparisons, peers_path
from autotune.store.store import model_name
from autotune.studies.journal import load_studies
from tests.cli.test_cache import cache

EXPORT = Path(__file__).with_name("0.2.0") / "conv-export.json"
DEVICE = read_results(EXPORT).device
OPS = load_registry().ops
FORWARD = "hopper consumer_warpgroups=1 halo=True m64_tiles=1 resident=1 split=2 stages=3 tile_n=32"
GEMM = "gemm k_steps=4 split=1 stages=6 tile_m=32 tile_n=32 vector=16 warps=4 warps_k=4"
WEIGHTS = (
    "hopper cluster=1 consumers_m=1 consumers_n=1 fill=100 halo=True n_blocks=3 stages=8 tile_k=64"
)
OLD_FORWARD = "hopper bands=1 halo=True resident=1 split=2 stages=3 teams=1 tile_n=32"


def old_document():
    document = json.loads(EXPORT.read_text())
    (entry,) = (each for each in document["entries"] if "bands" in each["config"])
    return document, entry


@pytest.mark.parametrize("way", ["cache", "import", "pin"])
def test_every_winner_still_serves(way, monkeypatch):
    if way == "cache":
        shutil.copy(EXPORT, user_store().path(DEVICE))
    elif way == "import":
        cache("import", EXPORT)
    else:
        monkeypatch.setenv("AUTOTUNE_PIN", str(EXPORT))
    served = {}
    for entry in read_results(EXPORT).entries:
        choice = choose(OPS[entry.op], decode_problem(OPS[entry.op], entry.problem), DEVICE)
        assert choice.origin == ("pinned" if way == "pin" else "user")
        # A parameter that came later has its first value.
        stored = {name: choice.config.as_dict()[name] for name in entry.config}
        served[str(Config.from_dict(stored))] = choice.config
    (patch,) = (served.pop(name) for name in list(served) if name.startswith("patch"))
    assert served.keys() == {FORWARD, GEMM, WEIGHTS}
    assert "pixels" in patch.params  # Only the weight gradient's was renamed.


def test_a_study_keeps_its_trials():
    cache("import", EXPORT)
    (study,) = load_studies(user_store())
    times_us = {str(trial.config): trial.timing.time_us for trial in study.trials}
    assert times_us == {FORWARD: 10, GEMM: 20}


def test_a_race_is_still_that_of_the_winner(cache_dir):
    _, entry = old_document()
    shutil.copy(EXPORT, user_store().path(DEVICE))
    digest = hashlib.sha256(msgspec.json.encode(entry["problem"], order="sorted")).hexdigest()
    file = cache_dir / "races" / model_name(DEVICE) / f"conv-{digest[:16]}.json"
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps({"config": OLD_FORWARD, "time_us": 2, "pytorch_us": 1}))
    race = stored_race(OPS["conv"], decode_problem(OPS["conv"], entry["problem"]), DEVICE)
    assert (race.config, race.pytorch_won) == (FORWARD, True)


def test_the_peers_times_are_of_the_same_config():
    document, entry = old_document()
    row = entry | {"peers_us": {"PyTorch": 1.0}}
    path = peers_path(user_store(), DEVICE)
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"format": 1, "device": document["device"], "races": [row]}))
    (held,) = load_comparisons(user_store())
    assert str(Config.from_dict(held.comparisons[0].config)) == FORWARD


def test_another_op_keeps_the_same_names(tmp_path):
    document, entry = old_document()
    (path := tmp_path / "own.json").write_text(
        json.dumps(document | {"entries": [entry | {"op": "mine"}]})
    )
    assert read_results(path).entries[0].config == entry["config"]
