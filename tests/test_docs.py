"""Every page's examples run, in order and in an empty folder, and its links lead somewhere."""

import dataclasses
import os
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from typer.testing import CliRunner

from autotune.catalogue import Case
from autotune.cli import app, options
from autotune.contract import Algorithm
from autotune.registry import load_registry

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?:\[`(.+)`\]\(.+\)\n\n)?```(\w*)\n((?s:.*?))^```", re.M)
"""The name of the file that it shows, if any, its language and its code."""
EXTRAS = {"README.md": "torch", "pytorch.md": "torch", "reports.md": "matplotlib"}
GIVEN = {
    "pytorch.md": """
import torch
model = torch.nn.Sequential(torch.nn.Conv2d(4, 4, 1), torch.nn.ReLU())
x = torch.ones(1, 4, 4, 4)
"""
}
TRAIN = """
import numpy
from autotune.plugins import pool
pool.max_pool2d(numpy.ones((2, 32, 32, 16), "float32"), 3, 2, 1)
"""


class Reader:
    """Does as a page says. pip, make, Dask and the benchmarks are left to other tests and to CI."""

    def __init__(self, page, monkeypatch):
        self.patch, self.names = monkeypatch, {}
        Path("train.py").write_text(TRAIN)
        for folder in ("examples", "benchmarks"):
            Path(folder).symlink_to(ROOT / folder)
        exec(GIVEN.get(page.name, ""), self.names)

    def follow(self, file, language, code):
        if file or language == "toml":
            Path(file or "mine.toml").write_text(code)
        elif language == "python":
            exec(code, self.names)
        elif language in ("sh", ""):
            for line in code.replace("\\\n", "").replace("&&", "\n").splitlines():
                self.type(line)

    def type(self, line):
        words = shlex.split(line, comments=True)
        if words[-2:] == ["python", "train.py"]:
            subprocess.run(line.replace("python", sys.executable), shell=True, check=True)
        elif words[:2] == ["pip", "install"] and words[-1].startswith("./"):
            (package,) = Path(words[-1]).resolve().glob("src/*/__init__.py")
            self.patch.syspath_prepend(package.parents[1])
            self.patch.setenv("PYTHONPATH", str(package.parents[1]), prepend=os.pathsep)
            self.patch.setenv("AUTOTUNE_PLUGINS", str(package), prepend=os.pathsep)
        elif "autotune" in words and "--scheduler" not in words:
            self.autotune(words[words.index("autotune") + 1 :])

    def autotune(self, words):
        words, output = (words[:-2], words[-1]) if ">" in words else (words, os.devnull)
        words = [str(w) for word in words for w in ("/*" in word and Path().glob(word)) or [word]]
        words = [word for word in words if word != "--peers" or find_spec("torch")]
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        noise = "--compare" in words and "slower" in done.stderr
        assert done.exit_code == 0 or noise, (words, done.output)
        Path(output).write_text(done.stdout)


@pytest.fixture
def small_problems(monkeypatch):
    """Commands select their real problems, and then work on a tiny one in their place."""
    select, saxpy = options.select_cases, load_registry([ROOT / "examples/saxpy.py"]).ops["saxpy"]
    two = Algorithm(saxpy.algorithms["strided"].plan, {"threads": (128, 256), "items": (1,)})
    op = dataclasses.replace(saxpy, name="tiny", algorithms={"strided": two})

    def select_small(*args, **keywords):
        assert select(*args, **keywords)
        return [Case("tiny", op, op.problem(64))]

    monkeypatch.setattr(options, "select_cases", select_small)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, small_problems):
    pytest.importorskip(EXTRAS.get(page.name, "autotune"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    reader = Reader(page, monkeypatch)
    for block in BLOCK.findall(page.read_text()):
        reader.follow(*block)


def test_the_tutorial_s_mistake_is_found_as_it_says(tmp_path, cli):
    tutorial = " ".join((ROOT / "docs" / "plugins.md").read_text().split())
    right, wrong, finding = re.search(r"change `(.+?)` to `(.+?)`.*? `(.+?)`", tutorial).groups()
    source = (ROOT / "examples" / "saxpy.py").read_text()
    (tmp_path / "saxpy.py").write_text(source.replace(right, wrong))
    done = cli("check", "saxpy", "--plugin", "saxpy.py")
    assert (done.returncode, finding in done.stdout) == (1, True)


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name
)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
