"""A layer of a compiled graph. It is bound once for each size, and then a call only launches."""

import contextlib
import itertools
import math
import os
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, lru_cache, partial
from typing import Any

import msgspec
import torch

from autotune import torch_internals
from autotune.backends import open_backend
from autotune.backends.binaries import build
from autotune.backends.generated import Scope
from autotune.backends.program import NO_DETOUR, Detour
from autotune.backends.protocol import Backend
from autotune.contract import WIDEST_ALIGNMENT, AutotuneError, Config, Kernel, Op
from autotune.dispatch import Prepared, memo, prepare
from autotune.dispatch.adapter import HOST
from autotune.dispatch.pytorch import TorchAdapter
from autotune.dispatch.recording import named_layer, recorders
from autotune.torch.compile.call import read
from autotune.torch.compile.menu import Menu, Sizes, make_menu

_MOST_SIZES = 512
_WORKSPACE_ALIGNMENT = 256

_layers: weakref.WeakValueDictionary[int, "Layer"] = weakref.WeakValueDictionary()

Launch = Callable[..., None]
"""Takes the addresses of a layer's inputs, and then those of its results."""


class NamedLayer(dict[Any, Launch]):
    """A layer that recordings count, unless it has no name. The graph calls `layer[sizes]()`."""

    def __init__(self, call: str, name: str | None) -> None:
        self._template, self._name = read(call), name

    def __missing__(self, sizes: Sizes) -> Launch:
        return partial(self._count, sizes)

    def _count(self, sizes: Sizes) -> None:
        if recorders and self._name is not None:
            call = self._template.at(*sizes)
            with named_layer(self._name):
                for recorder in list(recorders.values()):
                    recorder.count(call.op, call.problem)


class Layer(NamedLayer):
    """One that runs on our kernels. The graph calls `layer[sizes](*addresses)`."""

    def __init__(self, call: str, name: str | None, menu: str, device: str) -> None:
        super().__init__(call, name)
        self._device, self._backend = torch.device(device), open_backend(device)
        self._ordinal = HOST if self._device.index is None else self._device.index
        self._menu = msgspec.json.decode(menu, type=Menu)
        self._start_compiles()
        _layers[id(self)] = self

    def __missing__(self, sizes: Sizes) -> Launch:
        return self._keep(sizes, self._bind(sizes, WIDEST_ALIGNMENT, is_guarded=True))

    def _detour(self, sizes: Sizes, *addresses: int) -> None:
        """For a call that is recorded, or has unaligned inputs or changed settings."""
        self._count(sizes)
        alignment = math.gcd(WIDEST_ALIGNMENT, *addresses)
        key = sizes, alignment, *(setting() for setting in self._template.settings)
        launch = self.get(key) or self._keep(key, self._bind(sizes, alignment, is_guarded=False))
        launch(*addresses)

    def _keep(self, key: object, launch: Launch) -> Launch:
        if len(self) >= _MOST_SIZES:
            self.clear()
        self[key] = launch
        return launch

    def _bind(self, sizes: Sizes, alignment: int, *, is_guarded: bool) -> Launch:
        """One straight function, since each nested call would add to the layer's host time."""
        if not self._menu.is_current(self._template, self._backend.device):
            self._start_compiles()
        await_compiles()
        call, scope = self._template.at(*sizes), Scope()
        prepared = self._prepared(call.op, call.problem, sizes, alignment)
        values = {name: f"address{n}" for n, name in enumerate(call.names)}
        addresses = ", ".join(values.values())
        lines = [f"def launch({addresses}):"]
        if_unaligned = NO_DETOUR
        if is_guarded:
            changes = (f"{scope.name(x)}() != {scope.name(x())}" for x in self._template.settings)
            detour = f"{scope.name(partial(self._detour, sizes))}({addresses})"
            lines.append(f"if {' or '.join([scope.name(recorders), *changes])}: return {detour}")
            any_input = " | ".join(values[name] for name in call.names[: len(call.inputs)])
            if_unaligned = Detour(f"({any_input}) & {WIDEST_ALIGNMENT - 1}", detour)
        if workspace := prepared.workspace:
            # Each call allocates its own, so PyTorch keeps streams and graphs apart.
            padded = (x.nbytes + -x.nbytes % _WORKSPACE_ALIGNMENT for x in workspace.values())
            *offsets, total = itertools.accumulate(padded, initial=0)
            empty = scope.name(getattr(torch_internals, f"empty_strided_{self._device.type}"))
            lines.append(f"workspace = {empty}(({total},), (1,), {scope.name(torch.uint8)})")
            lines.append("start = workspace.data_ptr()")
            values |= {name: f"start + {at}" for name, at in zip(workspace, offsets, strict=True)}
        values |= {name: scope.name(scalar) for name, scalar in call.scalars.items()}
        lines.append(f"stream = {TorchAdapter().stream(scope, self._ordinal)}")
        lines.append(prepared.program().inlined([*values])(scope, [*values.values()], if_unaligned))
        return scope.define("\n    ".join(lines))

    def _start_compiles(self) -> None:
        template, device = self._template, self._backend.device
        if not self._menu.is_current(template, device):
            self._menu = make_menu(template, self._menu.items[0].sizes, device)
        compile_ahead(self._backend, self._menu.kernels(template, device).values())

    def _prepared(self, op: Op[Any], problem: object, sizes: Sizes, alignment: int) -> Prepared:
        if alignment == WIDEST_ALIGNMENT and (
            config := self._menu.config_for(self._template, sizes, self._backend.device)
        ):
            # Dispatch passes over a config that cannot be built, or else reports why.
            with contextlib.suppress(AutotuneError):
                return _with_config(op, problem, self._ordinal, config)
        return prepare(op, problem, self._ordinal, alignment)


@lru_cache(maxsize=memo.LIMIT)  # Like layers share their plan.
def _with_config(op: Op[Any], problem: object, ordinal: int, config: Config) -> Prepared:
    prepared = Prepared(op, problem, ordinal, WIDEST_ALIGNMENT, config)
    prepared.program()
    return prepared


def compile_ahead(backend: Backend, kernels: Iterable[Kernel]) -> None:
    """Put binaries on disk, in other threads. If one does not compile, its launch reports that."""
    pool, started = _compiler()
    keyed = {(backend.name, kernel.identity): kernel for kernel in kernels}
    for key in keyed.keys() - started.keys():
        started[key] = pool.submit(lambda kernel: bool(build(backend.compiler, kernel)), keyed[key])


def await_compiles() -> None:
    wait([future for future in list(_compiler()[1].values()) if not future.done()])


@cache
def _compiler() -> tuple[ThreadPoolExecutor, dict[tuple[str, str], Future[Any]]]:
    config = torch_internals.config
    return ThreadPoolExecutor(config.compile_threads or config.decide_compile_threads()), {}


def _forget() -> None:
    for layer in list(_layers.values()):
        layer.clear()


memo.on_forget.append(_forget)
os.register_at_fork(after_in_child=_compiler.cache_clear)
