"""Who is given which problem, on hosts with pretended GPUs."""

import json
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

import autotune
from autotune import api
from autotune.catalogue import Case
from autotune.cli import app, devices, options
from autotune.cluster import RemoteExecutor, host, local
from autotune.cluster.host import WorkerInfo, source_digests
from autotune.contract import Device, DeviceError, UsageError
from autotune.registry import load_registry
from autotune.runtime.worker import WorkerLost
from autotune.store import Entry, Peaks, fingerprint, user_store
from autotune.tuning.executor import HostLost
from autotune.tuning.scheduler import Scheduler
from autotune.tuning.settings import Settings
from autotune.tuning.task import TaskResult

SAXPY = Path(__file__).parents[2] / "examples" / "saxpy.py"
BIG = Device("Big", "sm_90", 132, 90, 232448, 50 << 20)
SMALL = Device("Small", "sm_86", 28, 86, 101376, 3 << 20)


@pytest.fixture(autouse=True)
def plugin(cache_dir, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_PLUGINS", str(SAXPY))


def cases(*sizes):
    op = load_registry().ops["saxpy"]
    return [Case(f"p{number}", op, op.problem(n)) for number, n in enumerate(sizes)]


@dataclass
class Pretend:
    """Machines by name, each with the serial and the model of its GPUs."""

    gpus: dict
    mishap: object = lambda machine, named: None
    source: str = ""
    name, patience = "the cluster", 0
    calls: list = field(default_factory=list)
    busy: set = field(default_factory=set)
    closed: bool = False

    def __post_init__(self):
        self.ops = load_registry().ops

    def present(self):
        return {name: name for name in self.gpus}

    def call(self, address, request, *args):
        return getattr(self, request)(address, *args)

    def describe(self, machine, device, probes, timeout):
        gpus = [(f"cuda:{n}", *gpu) for n, gpu in enumerate(self.gpus[machine])]
        probes = [probe.resolve(self.ops) for probe in probes]
        digests = {model: source_digests(probes, model, timeout) for *_, model in gpus}
        return WorkerInfo("0.0" if machine == "old" else autotune.__version__, [], gpus, digests)

    def tune(self, machine, device, named, task, journal):
        serial, model = self.gpus[machine][int(device[-1])]
        self.calls.append(
            SimpleNamespace(serial=serial, model=model, id=named.id, time=task.search_seconds)
        )
        self.mishap(machine, named)
        assert serial not in self.busy
        self.busy.add(serial)
        time.sleep(0.02)
        self.busy.remove(serial)
        case = named.resolve(self.ops)
        config = case.op.default_config(case.problem, model)
        source = self.source or fingerprint(case.op.plan(case.problem, model, config))
        times = {"time_us": 5, "spread_us": 0, "default_time_us": 5, "error": 0}
        entry = Entry(**vars(named), config=config.as_dict(), source=source, versions={}, **times)
        return TaskResult(entry=entry), b"", []

    def measure_peaks(self, machine, device):
        return Peaks(1, 1)

    def close(self):
        self.closed = True


def schedule(hosts, cases, **settings):
    executor = RemoteExecutor(hosts, "all", cases, Settings(**settings))
    return [tuned for _, tuned in Scheduler(executor, cases, Settings(**settings)).run()]


def test_each_problem_is_tuned_once_a_model_and_one_at_a_time_on_a_gpu():
    shared = [("a", BIG), ("b", BIG)]
    hosts = Pretend({"one": shared, "same host": shared[::-1], "two": [("c", SMALL)]})
    finished = schedule(hosts, cases(1, 1, 2, 3, 4))
    assert Counter((call.model, call.id) for call in hosts.calls) == Counter(
        (model, name) for model in (BIG, SMALL) for name in ("p0", "p2", "p3", "p4")
    )
    assert {call.serial for call in hosts.calls} == {"a", "b", "c"}
    assert [tuned.case.id for tuned in finished if tuned.skipped] == ["p1", "p1"]
    assert [len(user_store().read(model).entries) for model in (BIG, SMALL)] == [4, 4]
    assert user_store().read(SMALL).peaks == Peaks(1, 1)
    assert hosts.closed

    hosts.calls.clear()
    assert all(tuned.skipped for tuned in schedule(hosts, cases(1, 2)))
    assert not hosts.calls


def test_a_machine_that_goes_silent_is_replaced_by_one_that_joins():
    def vanish(machine, named):
        if machine == "first":
            hosts.gpus = {"second": [("b", BIG)]}
            threading.Event().wait(60)

    hosts = Pretend({"first": [("a", BIG)]}, vanish)
    with pytest.warns(UserWarning, match="cuda:0 of first was lost; p0 goes back"):
        (tuned,) = schedule(hosts, cases(1))
    assert tuned.entry
    assert [call.serial for call in hosts.calls] == ["a", "b"]


@pytest.mark.filterwarnings("ignore:.*goes back in the queue")
@pytest.mark.parametrize("loss", [WorkerLost, HostLost])
def test_a_problem_that_kills_its_workers_fails_alone(loss):
    def die(machine, named):
        if named.id == "p0":
            raise loss("killed")

    bad, good = schedule(Pretend({"one": [("a", BIG)]}, die), cases(1, 2))
    assert bad.failure.startswith("tried 3 times")
    assert good.entry


def test_a_broken_gpu_and_an_old_machine_leave_the_work_to_the_others():
    def fail(machine, named):
        if machine == "broken":
            raise DeviceError("it has fallen off the bus")

    hosts = Pretend({"broken": [("a", BIG)], "old": [("b", BIG)], "good": [("c", BIG)]}, fail)
    with pytest.warns(UserWarning) as said:
        assert [bool(tuned.entry) for tuned in schedule(hosts, cases(*range(1, 9)))] == [True] * 8
    given_up, refused = sorted(str(warning.message) for warning in said)
    assert given_up.startswith("cuda:0 of broken is given up: it has fallen off the bus")
    assert refused.startswith("old is refused: it has autotune 0.0")


def test_a_winner_from_another_source_is_not_stored():
    with pytest.warns(UserWarning, match="other kernel sources"):
        (tuned,) = schedule(Pretend({"one": [("a", BIG)]}, source="edited meanwhile"), cases(1))
    assert tuned.failure == "no Big is left to tune it on"
    assert not user_store().read(BIG).entries


def test_a_cluster_without_workers_is_an_error():
    with pytest.raises(UsageError, match="the cluster has no workers"):
        schedule(Pretend({}), cases(1))


def test_the_time_is_shared_by_rounds_and_the_late_are_left_out():
    hosts = Pretend({"one": [("a", BIG), ("b", BIG)]})
    schedule(hosts, cases(1, 2, 3, 4), time=1e6)
    assert [call.time for call in hosts.calls] == pytest.approx([5e5, 5e5, 1e6, 1e6], rel=1e-3)
    assert len(schedule(hosts, cases(5, 6, 7), time=1e-9)) == 1


def test_this_machines_processes_write_to_the_callers_cache(backend):
    with user_store().update(backend.device) as results:
        results.peaks = Peaks(1, 1)
    settings = Settings(trials=1)
    ((_, tuned),) = Scheduler(
        local.ProcessExecutor([backend], settings), cases(100), settings
    ).run()
    assert user_store().read(backend.device).entries == [tuned.entry]
    assert tuned.study.is_file()


def test_a_machine_that_never_describes_itself_is_refused(monkeypatch):
    monkeypatch.setattr(host, "_TIMEOUTS", {"describe": 0.001})
    hosts = Pretend({"this machine": []})
    hosts.call = lambda address, *request: host.answer("a run", *request)
    with pytest.raises(UsageError, match="this machine is refused: no answer within"):
        schedule(hosts, cases(100))


@pytest.fixture
def three_gpus(monkeypatch):
    gpus = [("a", BIG), ("b", BIG), ("c", SMALL)]
    backends = [SimpleNamespace(name=f"cuda:{n}", device=gpu[1]) for n, gpu in enumerate(gpus)]
    for module in (api, devices):
        monkeypatch.setattr(module, "local_backends", lambda: backends)
    monkeypatch.setattr(
        local,
        "ProcessExecutor",
        lambda _, settings: RemoteExecutor(Pretend({"here": gpus}), "all", cases(1), settings),
    )
    monkeypatch.setattr(options, "open_device", lambda name: backends[int(name[-1])])


def test_tune_takes_every_gpu_from_python(three_gpus):
    (choice,) = autotune.tune("saxpy", device="all")
    assert (choice.device, choice.origin) == ("Big", "user")
    assert len(user_store().read(SMALL).entries) == 1


def test_device_all_gives_a_document_for_each_model(three_gpus):
    def documents(command):
        done = CliRunner().invoke(app, [command, "saxpy", "--device", "ALL", "--json"])
        assert done.exit_code == 0, done.output
        first = json.loads(done.stdout)
        return {one["device"]["name"]: one for one in (first, *first["others"])}

    tuned = {name: one["results"][0]["status"] for name, one in documents("run").items()}
    listed = {
        n: one["families"][0]["problems"][0]["status"] for n, one in documents("list").items()
    }
    assert tuned == listed == {"Big": "tuned", "Small": "tuned"}
