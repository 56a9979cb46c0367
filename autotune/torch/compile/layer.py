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
from autotune.backends.protocol import Backend
from autotune.contract import WIDEST_ALIGNMENT, AutotuneError, Config, Kernel, Op
from autotune.dispatch import Prepared, memo, prepare
from autotune.dispatch.recording import named_layer, recorders
from autotune.torch.compile.call import read
from autotune.torch.compile.menu import Menu, Sizes, make_menu

_MOST_SIZES = 512
_WORKSPACE_ALIGNMENT = 256

# Loops and unpacking would add a tenth to a layer's host time.
_RUN = """
def run(sizes, {addresses}):
    key = sizes, ({any_address}) & LOW_BITS, {settings}
    launch = launches.get(key) or bind(key)
    if recorders:
        count(sizes)
    launch({addresses}, stream())
"""

_layers: weakref.WeakSet["Layer"] = weakref.WeakSet()


class Layer:
    """The graph calls `run(sizes, *addresses)`, with those of the inputs and then the results."""

    def __init__(self, call: str, name: str | None, menu: str, device: str) -> None:
        """A layer without a name is never recorded."""
        self._template, self._name = read(call), name
        self._device, self._backend = torch.device(device), open_backend(device)
        self._ordinal = -1 if self._device.index is None else self._device.index
        self._menu = msgspec.json.decode(menu, type=Menu)
        self._launches: dict[tuple[Any, ...], Callable[..., None]] = {}
        self._start_compiles()
        _layers.add(self)

        first = self._template.at(*self._menu.items[0].sizes)
        addresses = [f"address{n}" for n in range(len(first.inputs) + len(first.results))]
        settings = {f"setting{n}": each for n, each in enumerate(self._template.settings)}
        source = _RUN.format(
            addresses=", ".join(addresses),
            any_address=" | ".join(addresses),
            settings="".join(f"{setting}(), " for setting in settings),
        )
        self.run = Scope(
            LOW_BITS=WIDEST_ALIGNMENT - 1,
            launches=self._launches,
            bind=self._bind,
            recorders=recorders,
            count=partial(count, call, name),
            stream=self._stream_getter(),
            **settings,
        ).define(source)

    def _stream_getter(self) -> Callable[[], int]:
        if self._device.type == "cpu":
            return int
        return partial(torch_internals.cuda_getCurrentRawStream, self._ordinal)

    def _start_compiles(self) -> None:
        template, device = self._template, self._backend.device
        if not self._menu.is_current(template, device):
            self._menu = make_menu(template, self._menu.items[0].sizes, device)
        compile_ahead(self._backend, self._menu.kernels(template, device).values())

    def _bind(self, key: tuple[Any, ...]) -> Callable[..., None]:
        sizes, offset, *_ = key
        if not self._menu.is_current(self._template, self._backend.device):
            self._start_compiles()
        await_compiles()
        call = self._template.at(*sizes)
        prepared = self._prepared(call.op, call.problem, sizes, math.gcd(offset, WIDEST_ALIGNMENT))
        tensors = *call.inputs, *prepared.signature.outputs
        launch = prepared.bound([*call.scalars, *prepared.workspace, *tensors])
        if call.scalars:
            launch = partial(launch, *call.scalars.values())
        if prepared.workspace:
            launch = self._with_workspace(launch, [x.nbytes for x in prepared.workspace.values()])
        if len(self._launches) >= _MOST_SIZES:
            self._launches.clear()
        self._launches[key] = launch
        return launch

    def _prepared(self, op: Op[Any], problem: object, sizes: Sizes, alignment: int) -> Prepared:
        if alignment == WIDEST_ALIGNMENT and (
            config := self._menu.config_for(self._template, sizes, self._backend.device)
        ):
            # Dispatch passes over a config that cannot be built, or else reports why.
            with contextlib.suppress(AutotuneError):
                return _with_config(op, problem, self._ordinal, config)
        return prepare(op, problem, self._ordinal, alignment)

    def _with_workspace(self, launch: Callable[..., None], sizes: list[int]) -> Callable[..., None]:
        """Each call allocates its own, so PyTorch keeps streams and graphs apart."""
        padded = (size + -size % _WORKSPACE_ALIGNMENT for size in sizes)
        *offsets, total = itertools.accumulate(padded, initial=0)
        empty = getattr(torch_internals, f"empty_strided_{self._device.type}")
        allocate = partial(empty, (total,), (1,), torch.uint8)

        def launch_with_workspace(*values: int) -> None:
            workspace = allocate()
            launch(*map(workspace.data_ptr().__add__, offsets), *values)

        return launch_with_workspace


def count(call: str, name: str | None, sizes: Sizes) -> None:
    """Add one call to the recordings that are open."""
    if recorders and name is not None:
        made = read(call).at(*sizes)
        with named_layer(name):
            for recorder in list(recorders.values()):
                recorder.count(made.op, made.problem)


@lru_cache(maxsize=memo.LIMIT)  # Like layers share their packed arguments.
def _with_config(op: Op[Any], problem: object, ordinal: int, config: Config) -> Prepared:
    prepared = Prepared(op, problem, ordinal, WIDEST_ALIGNMENT, config)
    prepared.workspace  # noqa: B018 (this compiles and loads the kernels)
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
    for layer in list(_layers):
        layer._launches.clear()


memo.on_forget.append(_forget)
os.register_at_fork(after_in_child=_compiler.cache_clear)
