"""A real scheduler and real workers on loopback, each with a cache folder of its own."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from autotune.backends import open_backend
from autotune.cluster import DaskHosts
from autotune.contract import UsageError
from autotune.store import Peaks, read_results, user_store
from autotune.studies.journal import load_studies

pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")

ROOT = Path(__file__).parents[2]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
# A problem of 13 never ends. Nor does any on the doomed worker, and the others wait for that.
STALLING = """
import os, pathlib, time

def stalling(problem, **inputs):
    stalled = pathlib.Path(os.environ["SIGNS"]) / f"stalled-{problem.n == 13}"
    if problem.n == 13 or os.environ["WORKER"] == "doomed":
        stalled.with_suffix(".draft").write_text(str(os.getpid()))
        stalled.with_suffix(".draft").rename(stalled)
        time.sleep(600)
    while not stalled.exists():
        time.sleep(0.05)
    return reference(problem, **inputs)

SAXPY = Op("saxpy", Saxpy, tensors, stalling, ALGORITHMS)
"""
PLUGIN = (ROOT / "examples" / "saxpy.py").read_text() + STALLING


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


@contextlib.contextmanager
def process(*args, **options):
    with subprocess.Popen([sys.executable, "-m", *map(str, args)], text=True, **options) as child:
        try:
            yield child
        finally:
            child.kill()


@dataclass
class Cluster:
    folder: Path
    address: str

    @contextlib.contextmanager
    def worker(self, name):
        home = self.folder / name
        (home / "cache").mkdir(parents=True)
        (binaries := ROOT / ".pytest_cache" / "binaries").mkdir(parents=True, exist_ok=True)
        (home / "cache" / "binaries").symlink_to(binaries)
        (home / "plugin.py").write_text(PLUGIN)
        env = os.environ | {
            "AUTOTUNE_CACHE_DIR": str(home / "cache"),
            "AUTOTUNE_PLUGINS": str(home / "plugin.py"),
            "TMPDIR": str(home),
            "SIGNS": str(self.folder),
            "WORKER": name,
        }
        args = ["dask", "worker", self.address, "--name", name, "--no-nanny", *LOOPBACK]
        log = home / "log"
        with log.open("w") as file, process(*args, env=env, cwd=home, stderr=file) as worker:
            eventually(lambda: "Registered to" in log.read_text())
            yield worker

    def stalled_process(self, sign):
        eventually((self.folder / sign).exists)
        return psutil.Process(int((self.folder / sign).read_text()))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    card = folder / "scheduler.json"
    args = ["dask", "scheduler", "--port", 0, "--scheduler-file", card, *LOOPBACK]
    with process(*args, cwd=folder, stderr=subprocess.DEVNULL):
        eventually(lambda: card.exists() and card.read_text().endswith("}"))
        cluster = Cluster(folder, json.loads(card.read_text())["address"])
        with cluster.worker("steady"):
            yield cluster


@pytest.fixture
def start(cluster, tmp_path):
    with user_store().update(open_backend("cpu").device) as results:
        results.peaks = Peaks(1, 1)  # these go out with each problem, so none are measured

    def start(*sizes, plugin=PLUGIN, op="saxpy"):
        (tmp_path / "mine.py").write_text(plugin)
        rows = (f'[[problem]]\nid = "n{n}"\nop = "{op}"\nn = {n}\n' for n in sizes)
        (tmp_path / "sizes.toml").write_text("".join(rows))
        return process(
            *("autotune", "run", "--plugin", "mine.py", "--catalog", "sizes.toml", "--trials", 1),
            *("--scheduler", cluster.address, "--device", "cpu", "--json"),
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    return start


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_workers_problem_is_run_again_and_results_come_home(cluster, start):
    with cluster.worker("doomed") as doomed, start(100, 200) as run:
        orphan = cluster.stalled_process("stalled-False")
        doomed.kill()
        printed, said = run.communicate(timeout=120)
    assert run.returncode == 0, said
    assert "cpu of worker doomed at tcp://127.0.0.1" in said
    assert said.count("goes back in the queue") == 1
    rows = json.loads(printed)["results"]
    assert [(row["id"], row["status"]) for row in rows] == [("n100", "tuned"), ("n200", "tuned")]

    (results,) = map(read_results, user_store().files())
    assert [entry.config for entry in results.entries] == [row["config"] for row in rows]
    assert [(s.id, len(s.trials)) for s in load_studies(user_store())] == [("n100", 1), ("n200", 1)]
    assert [path.name for path in (cluster.folder / "steady" / "cache").iterdir()] == ["binaries"]
    eventually(lambda: has_ended(orphan))


def test_ctrl_c_stops_the_workers_problem(cluster, start):
    with start(13) as run:
        request = cluster.stalled_process("stalled-True")
        run.send_signal(signal.SIGINT)
        _, said = run.communicate(timeout=120)
    assert run.returncode == 130, said
    eventually(lambda: has_ended(request))


@pytest.mark.parametrize(
    ("old", "new", "op", "words"),
    [
        ("a * x[i] + y[i]", "y[i] + a * x[i]", "saxpy", "it has other kernel sources for saxpy"),
        ('"saxpy"', '"axpy"', "axpy", "it lacks the plugin for axpy"),
    ],
)
def test_a_worker_that_differs_is_refused_by_name(start, old, new, op, words):
    with start(100, plugin=PLUGIN.replace(old, new), op=op) as run:
        _, said = run.communicate(timeout=120)
    assert run.returncode == 2
    (line,) = said.splitlines()
    assert line.startswith("error: worker steady at tcp://127.0.0.1:")
    assert line.endswith(words)
    assert not load_studies(user_store())


@pytest.mark.parametrize("listening", [False, True])
def test_a_closed_or_silent_port_is_one_sentence(cli, listening):
    with socket.create_server(("127.0.0.1", 0)) as port:
        address = f"tcp://127.0.0.1:{port.getsockname()[1]}"
        if not listening:
            port.close()
        done = cli("run", "pool", "--scheduler", address, timeout=120)
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"error: cannot reach a Dask scheduler at {address}")


@pytest.mark.parametrize("address", [" ", "127.0.0.1", "http://127.0.0.1:0", "127.0.0.1:port"])
def test_a_malformed_address_is_refused_before_any_connection(address):
    with pytest.raises(UsageError, match="--scheduler needs an address such as"):
        DaskHosts(address)
