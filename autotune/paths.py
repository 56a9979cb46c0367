"""Where autotune keeps its files."""

import os
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).parent
SHIPPED_RESULTS = PACKAGE / "cache"


def cache_dir() -> Path:
    """The folder for the user's results, with studies and binaries in subfolders."""
    chosen = os.environ.get("AUTOTUNE_CACHE_DIR")
    return user_path(chosen) if chosen else platformdirs.user_cache_path("autotune")


def binaries_dir() -> Path:
    return cache_dir() / "binaries"


def user_path(typed: str | os.PathLike[str]) -> Path:
    """With `~` expanded as a shell does it. `Path.expanduser` raises for an unknown user."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111
