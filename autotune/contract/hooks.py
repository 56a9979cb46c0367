"""The one hook that a plugin implements."""

from collections.abc import Iterable

import pluggy

from autotune.contract.op import Family

PROJECT = "autotune"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def autotune_families() -> Iterable[Family]:
    """Return the operation families that this plugin provides."""
    raise NotImplementedError
