"""Files that a release wrote, which every later version must open. Their figures are made up.

Never edit one: a new format gets a new file. The cache file's is in tests/store.
"""

import json
import pickle
import shutil
import tomllib
from pathlib import Path

import pytest

from autotune.catalogue import Case, read_catalogue
from autotune.contract import Config, Device, UsageError
from autotune.plugins.random import Generator
from autotune.registry import load_registry
from autotune.reports.baseline import read_baseline
from autotune.search.trial import Timing
from autotune.store import describes, user_store
from autotune.store.peers import load_comparisons
from autotune.studies.journal import latest_study
from autotune.studies.paths import JournalPaths
from autotune.studies.recorded import read_recording

HERE = Path(__file__).parent
SAXPY = HERE.parents[1] / "examples" / "saxpy.py"
GPU = Device("Example GPU", "sm_90", 132, 90, 232448, 52428800)
FIRST = Config("strided", items=1, threads=128)


@pytest.fixture
def case():
    op = load_registry([SAXPY]).ops["saxpy"]
    return Case("saxpy_4m", op, op.problem(2**22))


def place(name, target):
    target.parent.mkdir(parents=True)
    shutil.copy(HERE / name, target)


def test_a_catalogue_gives_the_same_cache_keys():
    path = HERE / "catalogue-1.toml"
    cases = read_catalogue(path, load_registry().ops)
    assert (cases[0].tags, cases[0].count) == (("first",), 3)
    for case, row in zip(cases, tomllib.loads(path.read_text())["problem"], strict=True):
        fields = {key: row[key] for key in row.keys() - {"id", "op", "tags", "count"}}
        assert case.op.name == row["op"]
        assert describes(fields, case.problem)  # Later fields must be at their defaults.


def test_the_peers_times(cache_dir):
    place("peers-1.json", cache_dir / "peers" / "example-gpu-sm_90-132.json")
    (held,) = load_comparisons(user_store())
    (race,) = held.comparisons
    assert (held.device, race.time_us, race.peers_us) == (GPU, 20.0, {"PyTorch": 25.0})


def test_a_study(cache_dir, case):
    place(
        "study-1.log", cache_dir / "studies/example-gpu-sm_90-132/saxpy/saxpy_4m.048f6d59a0e4.log"
    )
    study = latest_study(JournalPaths(user_store()).path(GPU, case))
    passed, wrong = study.trials
    assert (study.device, study.candidates, study.concluded) == (GPU, 9, 2)
    assert (passed.config, passed.timing) == (FIRST, Timing(20.5, 0.25))
    assert (wrong.outcome, wrong.reason) == ("wrong", "z[7] was never written")


def test_a_recorded_space():
    times_ms = read_recording(HERE / "space-1.csv").times_ms
    assert list(times_ms.values()) == [0.0205, float("inf"), 0.018]
    assert times_ms[FIRST] == 0.0205


def test_a_bench_document_is_a_baseline(case):
    baseline = read_baseline(HERE / "bench-1.json", GPU, "device", [case])
    assert baseline.timing_of(case) == Timing(20.0, 0.25)


def test_a_newer_bench_document_is_refused(case, tmp_path):
    path = tmp_path / "new.json"
    path.write_text((HERE / "bench-1.json").read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(UsageError, match="has format 2, so it needs a newer autotune"):
        read_baseline(path, GPU, "device", [case])


def test_bench_still_writes_the_same_keys(cli):
    old = json.loads((HERE / "bench-1.json").read_text())
    new = json.loads(cli("bench", "saxpy", "--plugin", SAXPY, "--device", "cpu", "--json").stdout)
    assert new["format"] == old["format"]
    assert new.keys() >= old.keys()
    assert new["results"][0].keys() >= old["results"][0].keys()


def test_a_generator_continues_from_its_state_and_from_its_pickle():
    restored = Generator(device="cpu")
    restored.state = {"seed": 2**63 + 5, "stream": 7, "position": 3}
    content = (HERE / "generator-1.pickle").read_bytes()
    assert pickle.dumps(restored, 0) == content  # it names nothing internal
    for generator in (restored, pickle.loads(content)):
        assert generator.bits(3).tolist() == [1258105546, 3257640403, 4264550434]
