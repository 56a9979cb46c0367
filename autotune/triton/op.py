"""The op that one call of a Triton kernel stands for, with its list of configs as the space."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import triton

from autotune.catalogue import Case
from autotune.contract import (
    WIDEST_ALIGNMENT,
    Algorithm,
    Config,
    Device,
    Op,
    Signature,
    Tolerance,
    Value,
    require,
)
from autotune.contract.config import plain_value
from autotune.contract.declarations import expect
from autotune.contract.listing import Listing
from autotune.functions.reach import Reach
from autotune.measure.routine import Builder, Routine
from autotune.triton.autotuner import CheckingAutotuner

_USUAL_OPTIONS = ("num_warps", "num_ctas", "num_stages")
_EPSILONS = {"float16": 2**-10, "bfloat16": 2**-7, "float8": 2**-7}


@dataclass(frozen=True)
class TritonProblem:
    key: tuple[tuple[str, Value], ...]
    dtype: str


class TritonOp:
    def __init__(
        self,
        tuner: CheckingAutotuner,
        configs: Sequence[triton.Config],
        arguments: Mapping[str, Any],
    ) -> None:
        name, self._reach = tuner.base_fn.__name__, Reach(tuner.fn)
        parameters = inspect.signature(tuner.base_fn).parameters.values()
        usual = {*_USUAL_OPTIONS, *(p.name for p in parameters if p.default is p.empty)}
        self.configs = {_config(name, config, usual): config for config in configs}
        self.builder: Callable[[triton.Config], Builder | None] = lambda config: None
        """Tuning sets this."""
        self._hooks = {hook: Reach(hook).digest for hook in {c.pre_hook for c in configs}}

        ordered = {each: arguments[each] for each in tuner.arg_names if each in arguments}
        dtypes = [_label(x.dtype) for x in ordered.values() if hasattr(x, "dtype")]
        key = tuple((each, _label(ordered[each])) for each in tuner.keys if each in ordered)
        tolerance = tuner.tolerance or _tolerance(ordered, self._reach)
        tolerance = dataclasses.replace(tolerance, repeatable=False)  # It may use atomics.
        algorithms = dict.fromkeys(config.algorithm for config in self.configs)
        op = Op(
            f"{name}-{self._reach.digest[:8]}",
            TritonProblem,
            lambda problem: Signature({}, {}),
            next(iter(self.configs)),
            {each: self._algorithm(each) for each in algorithms},
            check=lambda problem: tolerance,
        )
        label = "_".join([name, *(f"{each}{value}" for each, value in key), *dict.fromkeys(dtypes)])
        self.case = Case(label, op, TritonProblem(key, " ".join(map(str, dtypes))))

    def _algorithm(self, name: str) -> Algorithm:
        def plan(problem: TritonProblem, device: Device, /, **params: Value) -> Routine:
            require(device.alignment == WIDEST_ALIGNMENT, "the copies keep their own alignment")
            require(own := self.configs.get(Config(name, **params)), "it is not among the configs")
            assert own
            code = f"{self._reach.digest} {self._hooks[own.pre_hook]} {self._reach.versions}"
            return Routine(
                config=repr(sorted(params.items())), code=code, builder=self.builder(own)
            )

        points = [config.params for config in self.configs if config.algorithm == name]
        is_alike = all(point.keys() == points[0].keys() for point in points)
        expect(is_alike, f"all configs of {name} must set the parameters that have no default")
        space = {each: [*dict.fromkeys(point[each] for point in points)] for each in points[0]}
        return _Listed(plan, space, points=points)


def _config(name: str, config: triton.Config, usual: Collection[str]) -> Config:
    """One that sets more, such as `maxnreg`, gets its own algorithm, and so renames no other."""
    settings = config.all_kwargs()
    more = sorted(settings.keys() - usual) + ["pre_hook"] * bool(config.pre_hook)
    return Config("+".join([name, *more]), **{n: _label(x) for n, x in settings.items()})


def _tolerance(arguments: Mapping[str, Any], reach: Reach) -> Tolerance:
    """Configs may round what they feed to the tensor cores in different places."""
    arrays = (getattr(x, "base", x) for x in arguments.values())
    dtypes = [str(_label(x.dtype)).partition("_")[0] for x in arrays if hasattr(x, "dtype")]
    uses_tf32 = "dot" in reach.names and "float32" in dtypes
    epsilon = max(_EPSILONS.get(dtype, 0) for dtype in [*dtypes, "float16" * uses_tf32])
    return Tolerance(floor=4 * epsilon or None)


def _label(value: Any) -> Any:
    """The value as a cache can hold it, alike in every process."""
    if isinstance(value, tuple | list):
        return tuple(map(_label, value))
    if hasattr(value, "data_ptr"):
        return tuple(value.shape)
    value = plain_value(value)
    if type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    return getattr(value, "__name__", None) or str(value).removeprefix("torch.")


@dataclass(frozen=True, kw_only=True)
class _Listed(Algorithm):
    points: Sequence[dict[str, Value]]

    def listing(self, problem: object, device: Device) -> Listing:
        return _Points(self.points)


class _Points(Listing):
    def __init__(self, points: Sequence[dict[str, Value]]) -> None:
        self._points = points

    def __len__(self) -> int:
        return len(self._points)

    def __iter__(self) -> Iterator[dict[str, Value]]:
        return iter(self._points)

    def __getitem__(self, index: int) -> dict[str, Value]:
        return self._points[index]
