"""Writes a new plugin from the files in template/."""

import keyword
import re
import string
from pathlib import Path

from autotune.contract import UsageError
from autotune.registry import load_registry

_TEMPLATE = Path(__file__).with_name("template")
_NAME = re.compile(r"[a-z][a-z0-9]*([_-][a-z0-9]+)*", re.ASCII | re.IGNORECASE)
_LONGEST_NAME = 48


def write_plugin(folder: Path) -> list[Path]:
    """Write a plugin that is named after `folder`, and return its files."""
    family = folder.name.lower()
    function = family.replace("-", "_")
    _require_free(family, function)
    words = {"family": family, "function": function, "package": f"autotune_{function}"}
    files = {
        folder / _target(template, words): string.Template(template.read_text("utf-8"))
        for template in sorted(_TEMPLATE.rglob("*.in"))
    }
    try:
        if folder.exists() and any(folder.iterdir()):
            raise UsageError(f"{folder} already exists, and is not empty")
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.substitute(words), "utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {error.filename or folder}: {error.strerror}") from None
    return list(files)


def _target(template: Path, words: dict[str, str]) -> Path:
    parts = template.relative_to(_TEMPLATE).with_suffix("").parts
    return Path(*(words.get(part, part) for part in parts))


def _require_free(family: str, function: str) -> None:
    if not _NAME.fullmatch(family) or len(family) > _LONGEST_NAME:
        raise UsageError(
            f"{family!r} cannot name a plugin: use up to {_LONGEST_NAME} ASCII letters and digits, "
            "starting with a letter, with - or _ between words"
        )
    if keyword.iskeyword(function) or function in ("autotune", "autotune_families"):
        raise UsageError(f"{family!r} cannot name a plugin: the word is reserved")
    registry = load_registry()
    taken = {name.casefold() for name in (*registry.families, *registry.ops)}
    if taken & {family, function}:
        raise UsageError(f"a family or an op called {family!r} is already installed")
