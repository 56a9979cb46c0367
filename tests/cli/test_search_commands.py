"""`run`'s search options, `replay` and the search benchmark, on real kernels."""

import json
import shutil
import subprocess
import sys

import pytest
import typer

from autotune.cli.options import seconds
from autotune.store import Peaks, user_store

PLUGIN = '''
from dataclasses import dataclass
import autotune as at

SOURCE = at.Source.inline("""
__global__ void twice(const float* x, float* y, int size, int stride) {
  for (int i = threadIdx.x; i < size; i += stride) y[i] = 2 * x[i];
}""")

@dataclass(frozen=True)
class Twice:
    size: int

def plan(problem, device, threads):
    args = "x", "y", problem.size, 6 if threads == 3 else threads
    return at.Plan([at.Launch(SOURCE.kernel("twice"), 1, threads, args)])

def tensors(problem):
    vector = at.Tensor((problem.size,), "float32")
    return at.Signature({"x": vector}, {"y": vector})

@at.hookimpl
def autotune_families():
    algorithms = {"loop": at.Algorithm(plan, {"threads": (1, 2, 3, 4, 8, 16)})}
    op = at.Op("twice", Twice, tensors, lambda problem, x: 2 * x, algorithms)
    return [at.Family("toy", [op], [{"id": "toy_small", "op": "twice", "size": 4096}])]
'''


@pytest.fixture
def toy(tmp_path, monkeypatch, backend):
    (tmp_path / "toy.py").write_text(PLUGIN)
    monkeypatch.setenv("AUTOTUNE_PLUGINS", str(tmp_path / "toy.py"))
    with user_store().update(backend.device) as results:
        results.peaks = Peaks(1.0, 1.0)  # measuring them takes seconds
    return ["--device", backend.name]


def test_a_sweep_continues_a_search_and_can_be_replayed(cli, toy, tmp_path):
    first = cli("run", "toy", *toy, "--trials", 2, "--time", "10m")
    assert "the best of 2 candidates" in first.stderr
    sweep = cli("run", "toy", *toy, "--sampler", "GRID", "--spaces", "spaces", "--verbose")
    assert "the best of 6 candidates, 2 of them from an earlier run" in sweep.stderr
    assert "toy_small: loop threads=3: wrong: y[3]" in sweep.stderr
    assert "Candidates: 5 passed, 1 wrong." in sweep.stderr

    [space] = (tmp_path / "spaces").iterdir()
    replayed = json.loads(cli("replay", space, "--trials", 6, "--seeds", 2, "--json").stdout)
    assert (replayed["score"], replayed["results"][0]["configs"]) == (1.0, 6)


def test_replay_prints_each_score_and_the_mean(cli, tmp_path):
    (tmp_path / "[a].csv").write_text("tile,time_ms\n1,4\n2,1\n")
    (tmp_path / "b.csv").write_text("tile,time_ms\n1,3\n2,6\n")
    shown = cli("replay", "[a].csv", "b.csv", "--sampler", "grid", "--trials", 1).stdout
    rows = [line.split() for line in shown.splitlines()]
    assert ["[a].csv", "2", "0.250", "0.250"] in rows
    assert ["mean", "0.625"] in rows


def test_replay_starts_from_a_prior_of_the_same_space(cli, tmp_path):
    for name, scale in (("here", 1), ("there", 5)):
        rows = "".join(f"{tile},{scale * (1 + (tile != 37))}\n" for tile in range(100))
        (tmp_path / f"{name}.csv").write_text(f"tile,time_ms\n{rows}")
    (tmp_path / "other.csv").write_text("rows,time_ms\n1,4\n2,1\n")
    replayed = cli("replay", "here.csv", "--prior", "there.csv", "--trials", 1, "--json")
    assert json.loads(replayed.stdout)["score"] == 1
    assert "has no config of the space" in cli("replay", "here.csv", "--prior", "other.csv").stderr


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["replay", "absent.csv"], "absent.csv: No such"),
        (["run", "--spaces", "x"], "--sampler grid"),
    ],
)
def test_a_mistake_gets_one_sentence(cli, args, complaint):
    done = cli(*args)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert complaint in done.stderr


def test_times_may_have_units():
    assert [*map(seconds, ["90", "90s", " 5 M", "2min", "1.5h", ".5"])] == [
        90,
        90,
        300,
        120,
        5400,
        0.5,
    ]
    for text in ("0", "-1", "nan", "inf", "", "5 days"):
        with pytest.raises(typer.BadParameter):
            seconds(text)


def test_the_command_line_starts_without_optuna(pytestconfig):
    program = "import sys, autotune.cli; assert 'optuna' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], cwd=pytestconfig.rootpath, check=True)


def test_the_quality_benchmark_compares_winners(cli, toy, tmp_path, cache_dir, pytestconfig):
    def benchmark(*args):
        command = [
            sys.executable,
            pytestconfig.rootpath / "benchmarks/search_quality.py",
            *args,
            *toy,
        ]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    swept = benchmark("optimum", "toy_small")
    assert "grid, 6 of 6 candidates" in swept.stdout, swept.stderr
    assert "toy_small: seed 0:" in swept.stdout
    assert not (cache_dir / "studies").exists()

    cli("run", "toy", *toy, "--trials", 1)
    shutil.copytree(cache_dir, tmp_path / "copy", symlinks=True)
    agreed = benchmark("agreement", cache_dir, "copy")
    assert "At worst 0.0% behind the fastest, over 1 problems." in agreed.stdout, agreed.stderr
