"""Describes an exception from a plugin's code in one line, with the place in that code."""

import sysconfig
import traceback
from pathlib import Path

from autotune.contract.errors import AutotuneError

_CORE = Path(__file__).parent.parent
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_LOADERS = ("pluggy", "importlib_metadata")  # Once imported, the backport loads entry points.


def blame(error: BaseException) -> str:
    """`error`, and the author's file and line that it came through last."""
    said = str(error) if isinstance(error, AutotuneError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if _is_foreign(Path(f.filename))]
    if not frames:
        return said
    # The first foreign frame is the plugin's. Frames outside its folder are libraries that it uses.
    home = Path(frames[0].filename).parent
    frame = next(f for f in reversed(frames) if Path(f.filename).is_relative_to(home))
    return f"{frame.filename}:{frame.lineno}: {said}"


def _is_foreign(path: Path) -> bool:
    core = path.is_relative_to(_CORE) and not path.is_relative_to(_CORE / "plugins")
    standard = path.is_relative_to(_STANDARD_LIBRARY) and "site-packages" not in path.parts
    return not (core or standard or path.parent.name in _LOADERS or path.name.startswith("<"))
