import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from autotune.contract import ResourceError


@dataclass
class Toolkit:
    """Builds programs, and runs them on driver.cpp."""

    nvcc: str
    headers: Path
    folder: Path

    def compile(self, *arguments):
        options = "-std=c++17", "-Wall", "-Wextra", "-Werror", "-isystem", self.headers
        done = subprocess.run(["c++", *options, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:4000]

    def run(self, *command, **settings):
        """A dict for each line that the program or the driver prints, with its first word too."""
        env = os.environ | {"LD_LIBRARY_PATH": self.folder} | settings
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        lines = (line.split(" ") for line in done.stdout.splitlines())
        return [{"is": first, **dict(x.split("=") for x in rest)} for first, *rest in lines]


@pytest.fixture(scope="session")
def toolkit(tmp_path_factory):
    pytest.importorskip("cuda.bindings")
    from autotune.backends.cuda.nvcc import Nvcc, nvcc_path

    try:
        made = Toolkit(nvcc_path(), Nvcc(90).include_dirs[0], tmp_path_factory.mktemp("driver"))
    except ResourceError as error:
        pytest.skip(str(error))
    source = Path(__file__).with_name("driver.cpp")
    made.compile("-shared", "-fPIC", source, "-o", made.folder / "libcuda.so.1")
    return made
