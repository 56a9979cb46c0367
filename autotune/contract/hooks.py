"""The hooks that a plugin implements."""

from collections.abc import Iterable

import pluggy

from autotune.contract.errors import AutotuneError
from autotune.contract.op import Family

PROJECT = "autotune"
CONTRACT = 3
"""Goes up whenever plugins are offered something new."""

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def autotune_families() -> Iterable[Family]:
    """Return the operation families that this plugin provides."""
    raise NotImplementedError


@hookspec
def autotune_torch_patterns() -> object:
    """Return the `autotune.torch.patterns.Patterns` for the layers that this plugin can take.

    Only the back end of `torch.compile` calls this, so import PyTorch inside it.
    """
    raise NotImplementedError


def require_contract(version: int) -> None:
    """Stop the plugin being imported unless this autotune offers `version` of the contract."""
    if version > CONTRACT:
        raise AutotuneError(
            f"it needs plugin contract {version}, and this autotune offers {CONTRACT}: "
            "upgrade autotune"
        )
