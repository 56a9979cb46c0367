"""Runs the tuner on one call of a function."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autotune.backends import choose_backend
from autotune.backends.protocol import Backend
from autotune.contract import (
    AutotuneError,
    Rejected,
    ResourceError,
    Tensor,
    Tolerance,
    UsageError,
    Value,
    numpy_dtype,
)
from autotune.contract.declarations import expect
from autotune.dispatch.arrays import device_name
from autotune.functions.op import RESULT, FunctionOp, with_result
from autotune.functions.running import BuiltCall, Rehearsal, prepare, returned_tensors
from autotune.functions.shipping import Shipment
from autotune.functions.views import View, is_tensor, result_like
from autotune.kernels.arguments import Arguments
from autotune.kernels.buffers import Buffer
from autotune.kernels.check import Check
from autotune.kernels.result import KernelResult
from autotune.kernels.tuning import tune_kernel
from autotune.measure.device_worker import DeviceWorker
from autotune.measure.evaluator import Evaluator
from autotune.measure.fixture import Fixture
from autotune.runtime.compile_pool import CompilePool
from autotune.runtime.worker import Worker
from autotune.tuning.settings import Settings

_MOST_REHEARSALS = 12
_CONTEXT_BYTES = 1 << 30


def tune_function(
    function: FunctionOp,
    arguments: Arguments,
    judges: tuple[Any, ...],
    settings: Settings,
    device: str | None,
    start: float,
) -> KernelResult:
    """`judges` are `tune`'s expected, baseline, verify and tolerance."""
    kernel, (expected, baseline, *others) = function.kernel, judges
    backend, _ = choose_backend(str(device or device_name(arguments.ordinal)))
    calls = _Calls(function, arguments, backend)
    op = function.built_by(calls.builder)
    try:
        named = None if baseline is None else kernel.config("baseline", baseline)
        first = named or op.default_config(arguments.problem, backend.device)
        plan = op.plan(arguments.problem, backend.device, first)
    except Rejected as rejection:
        raise UsageError(str(rejection)) from None
    # Each rehearsal holds a context and a copy of the operands.
    room = backend.total_bytes() // 4 // (_CONTEXT_BYTES + sum(calls.sizes.values()))
    compilers = CompilePool(settings.timeout, most=min(max(room, 1), _MOST_REHEARSALS))
    worker = Worker(DeviceWorker, backend.name, functools.partial(prepare, calls.libraries))
    with Evaluator(backend, settings.timeout, worker=worker, compilers=compilers) as evaluator:
        evaluator.compile_ahead([plan])
        evaluator.load(_unjudged(arguments))
        try:
            calls.returns = evaluator.examine(plan, returned_tensors)
        except (ResourceError, UsageError):
            raise
        except AutotuneError as error:
            if not arguments.written:
                raise AutotuneError(f"{first} failed, so its result is unknown: {error}") from None
        if calls.returns and RESULT not in arguments.given:
            arguments = with_result(arguments, _placeholders(calls.returns, arguments))
        advice = "name the arguments that it writes, in outputs= or updates="
        expect(arguments.written, f"{kernel.short_name} returns no array, so {advice}")
        check = Check(kernel, arguments, _by_name(expected, arguments), baseline, *others)
        return tune_kernel(op, check, settings, device, start, evaluator)


class _Calls:
    """What the candidates have in common."""

    def __init__(self, function: FunctionOp, arguments: Arguments, backend: Backend) -> None:
        buffers, self.device = arguments.buffers, backend.name
        self.function = Shipment.of(function.kernel.short_name, function.invoke)
        views = {name: _view(x) if all(x.shape) else x.array for name, x in buffers.items()}
        self.arguments = Shipment.of(
            "an argument",
            [*arguments.replaced(views).values()],
            lambda value: value if isinstance(value, View) else None,
        )
        self.sizes = {name: buffer.tensor.nbytes for name, buffer in buffers.items()}
        has_tensors = any(is_tensor(buffer.array) for buffer in buffers.values())
        self.libraries = ("torch",) * (has_tensors or "torch=" in function.reach.versions)
        self.returns: Mapping[str, Tensor] = {}

    def builder(self, params: Mapping[str, Value]) -> "_Builder":
        return _Builder(self, params)


class _Builder:
    def __init__(self, calls: _Calls, params: Mapping[str, Value]) -> None:
        self._calls, self._params = calls, params

    def jobs(self) -> Sequence[Rehearsal]:
        calls = self._calls
        return [Rehearsal(self.built(()), calls.device, calls.libraries, calls.sizes)]

    def built(self, results: Sequence[Any]) -> BuiltCall:
        calls, settings = self._calls, self._settings
        return BuiltCall(calls.function, calls.arguments, settings, settings, calls.returns)

    @functools.cached_property
    def _settings(self) -> Shipment:
        return Shipment.of("a config", self._params)


def _view(buffer: Buffer) -> View:
    strides = buffer.strides or buffer.adapter.strides(buffer.array)
    offset, is_torch = buffer.tensor.offset, is_tensor(buffer.array)
    return View(buffer.name, offset, buffer.shape, buffer.element, strides, is_torch)


def _unjudged(arguments: Arguments) -> Fixture:
    signature = arguments.signature(of_buffers=True)
    buffers, written = arguments.buffers, signature.outputs
    inputs = {name: buffers[name].before_launch(name in written) for name in signature.inputs}
    return Fixture(signature, inputs, {}, Tolerance())


def _placeholders(returns: Mapping[str, Tensor], arguments: Arguments) -> Any:
    like = next(iter(arguments.buffers.values())).array
    empties = {name: np.empty(x.shape, numpy_dtype(x.dtype)) for name, x in returns.items()}
    return result_like({n: arguments.adapter.from_host(x, like) for n, x in empties.items()})


def _by_name(expected: Any, arguments: Arguments) -> Any:
    """A bare array or tuple stands for the result, or else for the one output."""
    if isinstance(expected, Mapping | None):
        return expected
    if isinstance(expected, tuple):
        return {f"{RESULT}[{at}]": x for at, x in enumerate(expected) if x is not None}
    return {RESULT if RESULT in arguments.written else arguments.written[0]: expected}
