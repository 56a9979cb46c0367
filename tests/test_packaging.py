import re
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def files(folder):
    found = (path for path in (ROOT / folder).rglob("*") if path.is_file())
    return {path.relative_to(ROOT).as_posix() for path in found if path.suffix != ".pyc"}


def test_the_wheel_has_every_file_once_under_one_name(tmp_path):
    builder = pytest.importorskip("hatchling.builders.wheel").WheelBuilder(str(ROOT))
    [wheel] = builder.build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        packed = [name for name in archive.namelist() if ".dist-info/" not in name]
    linked = {f"autotune/{name}" for top in ("plugins", "catalog", "cache") for name in files(top)}
    assert sorted(packed) == sorted(files("autotune") | linked)


def test_every_command_that_installs_cuda12_with_torch_takes_pytorch_s_build_for_it():
    text = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    commands = [c for c in re.findall(r"pip install [^`\n]*cuda12[^`\n]*", text) if "torch" in c]
    assert commands
    assert all("--torch-backend=cu12" in command for command in commands)
