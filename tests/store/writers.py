"""`python -m tests.store.writers crowd | kills` writes the user's cache from forked processes.

A writer prints an entry's id once its update has returned.
"""

import itertools
import os
import random
import signal
import sys
import time

import filelock  # noqa: F401 (imported once, and not by every writer)

from autotune.contract import Device
from autotune.store import Entry, user_store

DEVICE = Device("NVIDIA H100 80GB HBM3", "sm_90", 132, 90, 232448, 52428800)


def entry(id, op="scale", **changes):
    fields = {
        "problem": {"name": id},
        "config": {"algorithm": "loop", "threads": 128},
        "time_us": 2.5,
        "spread_us": 0.1,
        "default_time_us": 3.0,
        "error": 0.0,
        "source": "0123456789abcdef",
        "versions": {},
    }
    return Entry(id=id, op=op, **fields | changes)


def start_writer(writer, numbers):
    if pid := os.fork():
        return pid
    for number in numbers:
        with user_store().update(DEVICE) as results:
            results.put(entry(f"{writer}.{number}"))
        os.write(1, f"{writer}.{number}\n".encode())
    os._exit(0)


def crowd():
    for pid in [start_writer(writer, range(10)) for writer in range(16)]:
        assert os.waitpid(pid, 0)[1] == 0


def kills():
    moments = random.Random(0)
    for pair in range(100):
        for pid in [start_writer(f"{pair}{half}", itertools.count()) for half in "ab"]:
            time.sleep(moments.uniform(0, 0.02))
            os.kill(pid, signal.SIGKILL)
            assert os.waitpid(pid, 0)[1] == signal.SIGKILL
        user_store().read(DEVICE, strict=True)


if __name__ == "__main__":
    {"crowd": crowd, "kills": kills}[sys.argv[1]]()
