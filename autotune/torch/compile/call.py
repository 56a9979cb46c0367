"""One call of a plugin's function in a graph, as text that outlives the process that traced it.

Inductor caches a graph as Python source, so a call is Python source too: a function from the
graph's symbolic sizes to the call's operands and options.
"""

import math
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import torch

from autotune.contract import Op, Signature, Tensor
from autotune.dispatch.operands import require_scalars, require_tensors
from autotune.torch.compile.strides import are_equal, dense_strides, is_dense
from autotune.torch_internals import PythonPrinter, expression_of


class Varies(Exception):
    """A call depends on something that is not known until the graph runs."""


@dataclass(frozen=True)
class Operand:
    """A tensor, with its axes in PyTorch's order."""

    shape: tuple[Any, ...]
    dtype: str
    channels_last: bool
    """Whether axis 1 is innermost in memory, and so comes last for the kernel."""
    strides: tuple[Any, ...] = ()
    """Unless they are those that its order gives: for a slice, a transpose, or an axis of one."""

    @classmethod
    def like(cls, x: torch.Tensor, channels_last: bool) -> "Operand":
        dtype = str(x.dtype).removeprefix("torch.")
        return cls(tuple(x.shape), dtype, channels_last and x.dim() > 2)

    @classmethod
    def in_place_of(cls, x: torch.Tensor, channels_last: bool) -> "Operand":
        """PyTorch tells layouts apart by those strides too, so they are kept if they can be."""
        like = cls.like(x, channels_last)
        is_usual = are_equal(x.stride(), dense_strides(x.shape, like.order))
        return (
            like if is_usual or not is_dense(x, like.order) else replace(like, strides=x.stride())
        )

    @property
    def order(self) -> list[int]:
        """The axes as they lie in memory, the outermost first."""
        rank = len(self.shape)
        return [0, *range(2, rank), 1] if self.channels_last else list(range(rank))

    @property
    def tensor(self) -> Tensor:
        shape, strides = (tuple(x[n] for n in self.order if x) for x in (self.shape, self.strides))
        return Tensor(shape, self.dtype, strides)

    def stride(self) -> Sequence[Any]:
        return self.strides or dense_strides(self.shape, self.order)

    def empty(self, device: torch.device) -> torch.Tensor:
        dtype = getattr(torch, self.dtype)
        return torch.empty_strided(self.shape, self.stride(), dtype=dtype, device=device)


@dataclass(frozen=True)
class Call:
    function: Any
    """What `autotune.dispatcher` made."""
    arrays: tuple[Operand | None, ...]
    options: tuple[Any, ...]
    scalars: Mapping[str, float]
    results: tuple[Operand, ...]

    @property
    def op(self) -> Op[Any]:
        op: Op[Any] = self.function.op
        return op

    @property
    def inputs(self) -> dict[str, Operand]:
        pairs = zip(self.function.arrays, self.arrays, strict=True)
        return {name: x for name, x in pairs if x}

    @property
    def problem(self) -> Any:
        """`TypeError` or `ValueError` says that the kernels cannot make this call."""
        return self._described[0]

    @property
    def names(self) -> list[str]:
        """What the op's plans call the inputs, and then the results."""
        problem, as_called = self._described
        own = dict(zip(as_called.tensors, self.op.tensors(problem).tensors, strict=True))
        return [own.get(name, name) for name in (*self.inputs, *as_called.outputs)]

    @cached_property
    def _described(self) -> tuple[Any, Signature]:
        function, describe = self.function, self.function.describe
        if "out" in function.strided:
            out = tuple(x.tensor for x in self.results)
            describe = partial(describe, out=out if len(out) > 1 else out[0])
        arrays = dict(zip(function.arrays, (x and x.tensor for x in self.arrays), strict=True))
        problem = describe(*arrays.values(), *self.options)
        self._require_match(signature := function.tensors(problem, **arrays))
        return problem, signature

    def _require_match(self, signature: Signature) -> None:
        if changed := signature.inputs.keys() & signature.outputs.keys():
            raise TypeError(f"a graph's values are fixed, but {min(changed)} would be changed")
        if len(self.results) != len(signature.outputs):
            raise TypeError(f"results must have a tensor for each of {list(signature.outputs)}")
        given = self.inputs | dict(zip(signature.outputs, self.results, strict=True))
        require_tensors(signature.tensors, {name: x.tensor for name, x in given.items()})
        require_scalars(signature, list(self.scalars))
        for name, tensor in signature.tensors.items():
            if given[name].tensor != tensor:
                raise ValueError(f"{name} must have {tensor}, not {given[name].tensor}")


@dataclass(frozen=True)
class Template:
    """A call at any sizes."""

    symbols: tuple[str, ...]
    settings: tuple[Callable[[], object], ...]
    """The functions that give options, which a program may change from one call to the next."""
    at: Callable[..., Call]
    """Takes a value for each symbol."""


def write(call: Call) -> tuple[str, tuple[str, ...]]:
    """The text of a call whose sizes may be symbolic, and the names of its symbols."""
    symbols: set[str] = set()
    settings: list[str] = []

    def source(x: Any) -> str:
        match x:
            case Operand():
                return f"Operand{source((x.shape, x.dtype, x.channels_last, x.strides))}"
            case list() | tuple():
                return f"({''.join(f'{source(item)}, ' for item in x)})"
            case Mapping():
                return f"dict({source(tuple(x.items()))})"
            case torch.SymInt():
                symbols.update(map(str, expression_of(x).free_symbols))
                return str(PythonPrinter().doprint(expression_of(x)))
            case torch.SymFloat() | torch.SymBool() | torch.Tensor():
                raise Varies("one of its options varies")
            case _ if callable(x):
                settings.append(_named(x, x.__module__))
                return f"{settings[-1]}()"
            case _ if x is None or type(x) in (bool, int, float, str):
                return repr(x)
        raise TypeError(f"an option must be a number, a string, None or a list of them, not {x!r}")

    function = _named(call.function, call.function.describe.__module__)
    arguments = source((call.arrays, call.options, call.scalars, call.results))
    names, polled = tuple(sorted(symbols)), "".join(f"{setting}, " for setting in settings)
    at = f"lambda {', '.join(names)}: Call({function}, *{arguments})"
    return f"Template({names}, ({polled}), {at})", names


@lru_cache(maxsize=4096)
def read(text: str) -> Template:
    template: Template = eval(text, _SCOPE)
    return template


def _named(function: object, module: str) -> str:
    for name, member in vars(sys.modules[module]).items():
        if member is function:
            return f"named({f'{module}:{name}'!r})"
    raise TypeError(f"a graph finds {function!r} by its name, so {module} must give it one")


_SCOPE = {
    **{kind.__name__: kind for kind in (Call, Operand, Template)},
    "named": pkgutil.resolve_name,
    "math": math,
    "torch": torch,
    "inf": math.inf,
    "nan": math.nan,
    # Python's own would add a guard for a symbolic size.
    "max": torch.sym_max,
    "min": torch.sym_min,
    "float": torch.sym_float,
}
