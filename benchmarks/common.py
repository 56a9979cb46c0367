"""What the dispatch benchmarks share."""

import argparse
import contextlib
import importlib
import os
import shutil
import tempfile
from pathlib import Path

from autotune.backends import choose_backend
from autotune.dispatch import forget_choices
from autotune.paths import cache_dir


def parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("family", choices=["pool", "conv"])
    parser.add_argument("--device", default="auto")
    return parser


def open_device(name):
    """The back end, and the array module for it."""
    backend, _ = choose_backend(name)
    print(backend.device.name)
    arrays = importlib.import_module("cupy" if backend.device.is_gpu else "numpy")
    if backend.device.is_gpu:
        arrays.cuda.Device(int(backend.name.removeprefix("cuda:"))).use()
    return backend, arrays


@contextlib.contextmanager
def scratch_cache():
    """Move to a copy of the user's results, with no binaries, for the rest of the process."""
    with tempfile.TemporaryDirectory(prefix="autotune-") as folder:
        for results in cache_dir().glob("*.json"):
            shutil.copy(results, folder)
        os.environ["AUTOTUNE_CACHE_DIR"] = folder
        forget_choices()
        yield Path(folder)
