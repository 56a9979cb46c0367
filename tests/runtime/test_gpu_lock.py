"""One job at a time uses a GPU."""

import dataclasses
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from types import SimpleNamespace

import pytest

from autotune.measure.evaluator import Evaluator
from autotune.runtime.gpu_lock import gpu_lock
from tests.faulty.harness import attempt, load


@pytest.fixture
def shared(backend, tmp_path, monkeypatch):
    """The GPU, or the CPU posing as one."""
    if backend.device.is_gpu:
        return backend
    monkeypatch.setattr("autotune.runtime.gpu_lock._LOCKS", tmp_path)
    device = dataclasses.replace(backend.device, architecture="sm_80")
    return SimpleNamespace(name="cpu", serial="poser", device=device, compiler=backend.compiler)


def test_a_job_does_not_time_during_another_s_turn(shared):
    with Evaluator(shared, timeout=60) as evaluator, ThreadPoolExecutor(1) as job:
        load(evaluator)
        attempt(evaluator, "sound")
        with gpu_lock(shared):
            trial = job.submit(attempt, evaluator, "sound")
            assert not wait([trial], timeout=1).done
        assert trial.result().outcome == "passed"


def test_a_long_wait_is_explained(shared, monkeypatch):
    monkeypatch.setattr("autotune.runtime.gpu_lock._QUIET_SECONDS", 0.05)

    def take_a_turn():
        with gpu_lock(shared):
            pass

    with pytest.warns(UserWarning, match="waiting for another"), ThreadPoolExecutor(1) as job:
        with gpu_lock(shared):
            waiting = job.submit(take_a_turn)
            assert not wait([waiting], timeout=0.5).done
        waiting.result()


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)  # no third job can join this queue
def test_a_waiting_job_goes_before_the_one_that_has_just_been(shared):
    order = []

    def wait_for_a_turn():
        with gpu_lock(shared):
            order.append("waiting job")

    waiting = threading.Thread(target=wait_for_a_turn)
    with gpu_lock(shared):
        waiting.start()
        time.sleep(0.5)
    with gpu_lock(shared):
        order.append("busy job")
    waiting.join()
    assert order == ["waiting job", "busy job"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_two_users_take_the_lock_in_turn():
    def as_user(uid):
        if not (child := os.fork()):
            try:
                os.setuid(uid)
                os.umask(0o077)
                with gpu_lock(gpu):
                    os._exit(0)
            finally:
                os._exit(1)
        return os.waitpid(child, 0)[1]

    serial = f"test-{os.getpid()}"
    gpu = SimpleNamespace(name="cuda:0", serial=serial, device=SimpleNamespace(is_gpu=True))
    try:
        assert [as_user(uid) for uid in (60001, 60002, 60001)] == [0, 0, 0]
    finally:
        for lock in Path("/tmp").glob(f"autotune-{serial}.*"):
            lock.unlink()
