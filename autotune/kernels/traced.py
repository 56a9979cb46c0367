"""A user's kernel as one operator of a graph, under any back end of `torch.compile`.

Dynamo traces `add_to_graph`, which parts a call into tensors, numbers and a text that says where
each belongs. When the graph runs, the operator puts the call together again.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from autotune.contract import Config
from autotune.kernels.arguments import covers
from autotune.kernels.entry import kernels

_PARTS = "Tensor(a!)[] written, Tensor[] read, SymInt[] ints, float[] floats"


def add_to_graph(
    kernel: Any, args: Sequence[Any], config: Any, constants: Mapping[str, Any]
) -> bool:
    """False says that a graph cannot hold one of the arguments, such as a NumPy value."""
    roles = kernel._kernel.roles
    parts: dict[str, list[Any]] = {"written": [], "read": [], "ints": [], "floats": [], "other": []}

    def source(name: str, x: Any) -> str:
        if isinstance(x, tuple):
            return f"({''.join([source(f'{name}[{n}]', item) + ',' for n, item in enumerate(x)])})"
        if x is None or isinstance(x, bool | str):
            return repr(x)
        kind = "ints" if isinstance(x, int) else "floats" if isinstance(x, float) else "other"
        if isinstance(x, torch.Tensor):
            is_written = any(covers(each, name) for each in (*roles.outputs, *roles.updates))
            kind = "written" if is_written else "read"
        parts[kind].append(x)
        return f"{kind}[{len(parts[kind]) - 1}]"

    def table(values: Mapping[str, Any]) -> str:
        return "{" + "".join([f"{name!r}: {source(name, x)}," for name, x in values.items()]) + "}"

    arguments = table(kernel._kernel.arguments(args, constants))
    params = config.params if isinstance(config, Config) else config
    call = f"{arguments}, {None if params is None else table(params)}"
    if parts.pop("other"):
        return False
    with torch.no_grad():
        torch.ops.autotune.tunable_kernel(kernel._key, call, *parts.values())
    return True


def _write_safely(key: str, call: str, written: Sequence[torch.Tensor], *others: Any) -> None:
    """Inductor can lose the offset of a view that an operator writes, so that one gets a copy."""
    targets = [
        x
        if statically_known_true(x.storage_offset() == 0)
        else x.new_empty_strided(x.shape, x.stride()).copy_(x)
        for x in written
    ]
    torch.ops.autotune.run_tunable_kernel(key, call, targets, *others)
    for x, target in zip(written, targets, strict=True):
        if target is not x:
            x.copy_(target)


def _run(key: str, call: str, *parts: Sequence[Any]) -> None:
    kernel, (arguments, config) = kernels[key], _reader(call)(*parts)
    constants = {name: arguments.pop(name) for name in kernel._kernel.roles.constants}
    kernel._launch([*arguments.values()], config, constants)


@lru_cache(maxsize=1024)
def _reader(call: str) -> Any:
    return eval(f"lambda written, read, ints, floats: ({call})")


def _define(name: str, keys: str | tuple[str, ...], function: Any) -> None:
    schema = f"(str kernel, str call, {_PARTS}) -> ()"
    torch.library.define(name, schema, tags=torch.Tag.needs_exact_strides)
    torch.library.impl(name, keys, function)


_define("autotune::tunable_kernel", "CompositeImplicitAutograd", _write_safely)
_define("autotune::run_tunable_kernel", ("cpu", "cuda"), _run)
torch.library.register_fake("autotune::run_tunable_kernel", lambda *_: None)
