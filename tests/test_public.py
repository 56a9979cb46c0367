"""Holds the public surface to public.txt, and the manual to both.

A released line stays there. Its only allowed change is a further argument with a default.
"""

import dataclasses
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest
import typer

from autotune import Source
from autotune.cli import app

ROOT = Path(__file__).parent.parent
MANUAL = "\n".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
LINES = Path(__file__).with_name("public.txt").read_text().splitlines()
NAMES = [line for line in LINES if line.startswith("autotune.")]
COMMANDS = [line for line in LINES if line.startswith("autotune ")]
HEADERS = [line for line in LINES if line.startswith("<")]
MODULES = [
    "autotune",
    "autotune.plugins.conv",
    "autotune.plugins.matmul",
    "autotune.plugins.norm",
    "autotune.plugins.pool",
    "autotune.plugins.random",
    "autotune.plugins.reduce",
    "autotune.plugins.resize",
    "autotune.testing",
    "autotune.torch",
    "autotune.torch.patterns",
    "autotune.triton",
]


def signature(function):
    """Without annotations, and without the parameters that are private."""
    kept = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self" and not name.startswith("_")
    ]
    return str(inspect.Signature(kept))


def commands(command, words):
    options = (p for p in command.params if p.param_type_name == "option")
    arguments = (p.name.upper() for p in command.params if p.param_type_name == "argument")
    yield " ".join([*words, *arguments, *sorted(flag for p in options for flag in p.opts)])
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, [*words, name])


@pytest.mark.parametrize("module", MODULES)
def test_a_module_has_what_is_pinned_and_exports_no_more(module):
    if (library := [*module.split("."), ""][1]) in ("torch", "triton"):
        pytest.importorskip(library)
    exports = set()
    for line in NAMES:
        path, bracket, pinned = line.partition("(")
        if max((m for m in MODULES if path.startswith(f"{m}.")), key=len) != module:
            continue
        exports.add(path.removeprefix(f"{module}.").split(".")[0])
        owner, name = path.rsplit(".", 1)
        owner = pkgutil.resolve_name(owner)
        if bracket:
            assert signature(getattr(owner, name)) == bracket + pinned, path
        elif not hasattr(owner, name):
            assert name in [field.name for field in dataclasses.fields(owner)], path
    assert set(importlib.import_module(module).__all__) == exports


def test_the_commands_have_the_pinned_arguments_and_flags():
    assert sorted(commands(typer.main.get_command(app), ["autotune"])) == sorted(COMMANDS)


def test_the_headers_have_the_pinned_names():
    nvrtc = pytest.importorskip("autotune.backends.cuda.nvrtc").Nvrtc(90)
    for header, *names in map(str.split, HEADERS):
        uses = "".join(f"using autotune::{name};\n" for name in names)
        source = Source.inline(f"#include {header}\n{uses}__global__ void empty() {{}}")
        assert nvrtc.compile(source.kernel("empty")).image


def test_the_manual_names_all_that_is_public():
    names = {re.sub(r"[13]d", "2d", line.partition("(")[0].split(".")[-1]) for line in NAMES}
    names |= {word for line in COMMANDS + HEADERS for word in line.split() if not word.isupper()}
    assert not [name for name in names if not re.search(rf"(?<!\w){name}(?![\w-])", MANUAL)]
