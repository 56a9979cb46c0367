import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from autotune.contract import AutotuneError
from autotune.runtime.worker import Worker, WorkerLost, WorkerTimeout
from tests.faulty.harness import descendants, eventually, python, survivors


class Antics:
    def pid(self):
        print("this is no reply", flush=True)
        return os.getpid()

    def leave(self):
        sys.exit(4)

    def abort(self):
        print("old news " * 100_000, "last words", file=sys.stderr, flush=True)
        os.abort()

    def chatter(self):
        while True:
            print("noise" * 1000)

    def spawn(self):
        return subprocess.Popen(["sleep", "600"]).pid

    def hold_the_interpreter(self, sign):
        sign.touch()
        ctypes.PyDLL(None).sleep(600)


@pytest.fixture
def worker():
    with Worker(Antics) as worker:
        yield worker


def test_prints_and_exits_do_not_cost_the_worker(worker):
    pid = worker.call("pid")
    with pytest.raises(AutotuneError, match="SystemExit: 4"):
        worker.call("leave")
    assert worker.call("pid") == pid != os.getpid()


def test_a_crash_gives_its_last_words_and_takes_its_children_along(worker):
    pid, child = worker.call("pid"), worker.call("spawn")
    with pytest.raises(WorkerLost, match=r"^abort.*last words$") as lost:
        worker.call("abort")
    assert len(str(lost.value)) < 3000
    assert not survivors({pid, child})
    assert worker.call("pid") != pid


def test_endless_printing_does_not_put_off_the_timeout(worker):
    with pytest.raises(WorkerTimeout, match=r"within 0\.2 s"):
        worker.call("chatter", timeout=0.2)


def test_a_worker_killed_while_idle_is_replaced(worker):
    pid = worker.call("pid")
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(WorkerLost, match="killed"):
        worker.call("pid")
    assert worker.call("pid", timeout=float("inf")) != pid


def test_cancelling_ends_the_call_in_progress_and_starts_no_other(worker, tmp_path):
    sign = tmp_path / "started"
    threading.Thread(target=lambda: eventually(sign.exists) and worker.cancel()).start()
    with pytest.raises(WorkerLost, match="killed"):
        worker.call("hold_the_interpreter", sign)
    with pytest.raises(WorkerLost, match="cancelled"):
        worker.call("pid")


def test_a_worker_that_holds_the_interpreter_still_dies_with_its_parent(tmp_path):
    script = f"""
import pathlib, sys
from {__name__} import Antics, Worker
Worker(Antics).call("hold_the_interpreter", pathlib.Path(sys.argv[1]))
"""
    sign = tmp_path / "started"
    with python("-c", script, sign) as parent:
        assert eventually(sign.exists)
        time.sleep(0.1)
        workers = descendants(parent.pid)
    assert workers
    assert not survivors(workers)
