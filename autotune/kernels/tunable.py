"""`TunableKernel`: a kernel, its tunables and its launch, to be tuned and called."""

import inspect
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from autotune.contract import Config, Source, Tolerance, UsageError, Value
from autotune.contract.declarations import expect
from autotune.contract.source import PathLike
from autotune.dispatch import is_traced, untraced
from autotune.kernels.arguments import Arguments
from autotune.kernels.declaration import Declaration
from autotune.kernels.entry import entry_for, kernels
from autotune.kernels.launcher import Launcher
from autotune.kernels.op import kernel_op
from autotune.paths import user_path
from autotune.store.files import write_atomically, writing
from autotune.store.includes import has_edited_header

if TYPE_CHECKING:
    from autotune.backends.resources import Resources
    from autotune.kernels.result import KernelResult

Size = int | Sequence[int] | Callable[..., int | Sequence[int]]
Tunables = Config | Mapping[str, Value]

_FILE_NAME = re.compile(r"[^\n{;]+\.\w+")
_serials = itertools.count()


class TunableKernel:
    """A CUDA kernel whose macros are tuned on the caller's own arrays. See docs/kernels.md.

    Each function takes, by name, the tunables and arguments that it needs, and `device`.
    """

    def __init__(
        self,
        source: PathLike,
        name: str,
        *,
        args: Sequence[str],
        space: Mapping[str, Iterable[Value]],
        grid: Size,
        block: Size,
        outputs: Sequence[str] = (),
        updates: Sequence[str] = (),
        constants: Sequence[str] = (),
        strided: Sequence[str] = (),
        key: Sequence[str] | None = None,
        where: Sequence[Callable[..., object]] = (),
        shared_bytes: int | Callable[..., int] = 0,
        options: Sequence[str] | Callable[..., Sequence[str]] = (),
        include_dirs: Iterable[PathLike] = (),
        compiler: str = "nvrtc",
    ) -> None:
        names = {"args": args, "outputs": outputs, "updates": updates, "constants": constants}
        roles = {**names, "strided": strided, "key": key}
        launch = {"grid": grid, "block": block, "shared_bytes": shared_bytes, "options": options}
        self._kernel = kernel = Declaration(name, roles, space, where, launch)
        is_written = kernel.roles.outputs or kernel.roles.updates
        expect(is_written, "name the arguments that the kernel writes, in outputs= or updates=")
        if isinstance(source, str) and not _FILE_NAME.fullmatch(source):
            caller = inspect.stack(context=0)[1]
            self._source = Source.written_at(caller, source, include_dirs, compiler)
        elif (path := Path(source).expanduser()).is_file():
            self._source = Source(path, include_dirs, compiler=compiler)
        else:
            raise UsageError(f"there is no file {os.fspath(source)}")
        kernel.require_macros(self._source)
        self._prepare()

    def tune(
        self,
        /,
        *args: Any,
        expected: Mapping[str, Any] | None = None,
        baseline: Tunables | None = None,
        verify: Callable[..., object] | None = None,
        tolerance: Tolerance | None = None,
        trials: int | None = None,
        time: float | None = None,
        seed: int = 0,
        force: bool = False,
        device: str | None = None,
        objective: str = "time",
        l2: str = "cold",
        **constants: Any,
    ) -> "KernelResult":
        """Find and store the fastest config that is right on copies of these arguments."""
        start = monotonic()
        # A program that only launches need not load the tuner.
        from autotune.kernels.check import Check
        from autotune.kernels.tuning import kernel_settings, tune_kernel
        from autotune.tuning.settings import checked_settings

        kernel = self._kernel
        arguments = Arguments(kernel.roles, kernel.arguments(args, constants))
        settings = kernel_settings(checked_settings(trials, time, seed, force, objective, l2))
        self._source = self._source.reread()
        self._prepare()
        check = Check(kernel, arguments, expected, baseline, verify, tolerance)
        return tune_kernel(self._op, check, settings, device, start)

    def resources(
        self, /, *args: Any, arch: str = "sm_90", config: Tunables | None = None, **constants: Any
    ) -> "Resources":
        """The registers, spills, shared memory and occupancy of a call. It needs no GPU."""
        from autotune.kernels.resources import kernel_resources

        kernel = self._kernel
        problem = Arguments(kernel.roles, kernel.arguments(args, constants)).problem
        named = None if config is None else kernel.config("config", config)
        return kernel_resources(kernel_op(kernel, self._source.reread()), problem, str(arch), named)

    def export(self, path: PathLike, *, name: str | None = None) -> Path:
        """Write a C++ header whose function `tuned::NAME` launches the winners of every GPU."""
        from autotune.kernels.header.writing import header

        text = header(self._kernel, self._op, self._kernel.short_name if name is None else name)
        with writing(target := user_path(path)):
            write_atomically(target, text.encode())
        return target

    def __call__(self, /, *args: Any, config: Tunables | None = None, **constants: Any) -> None:
        """Launch the stored winner, or `config`, on the arrays' device and current stream."""
        if "torch._dynamo" in sys.modules and is_traced():
            from autotune.kernels.traced import add_to_graph

            is_in_graph = sys.modules["torch"].compiler.is_dynamo_compiling()
            if not (is_in_graph and add_to_graph(self, args, config, constants)):
                untraced(self._launch, args, config, constants)
        elif config is None and not constants and len(args) == self._count:
            entry = self._entry  # Python is slow to find an attribute that it takes for a method.
            entry(args, None)
        else:
            self._launch(args, config, constants)

    def _launch(
        self, args: Sequence[Any], config: Tunables | None, constants: Mapping[str, Any]
    ) -> None:
        kernel = self._kernel
        named = None if config is None else kernel.config("config", config)
        self._entry([*kernel.arguments(args, constants).values()], named)

    def _launcher(self, arguments: Arguments, config: Config | None) -> Launcher:
        if has_edited_header(self._source):  # The old code's winners must not serve the new.
            self._source = self._source.reread()
            self._prepare()
        return Launcher(self._op, arguments, config)

    def _prepare(self) -> None:
        """Make what depends on the source."""
        kernel, roles = self._kernel, self._kernel.roles
        self._op = kernel_op(kernel, self._source)
        names = (*kernel.passed, *roles.constants)
        self._entry = entry_for(kernel.short_name, names, roles, self._launcher)
        self._count = None if roles.constants else len(names)
        self._key = f"{self._op.name} {next(_serials)}"
        kernels[self._key] = self

    def __getstate__(self) -> tuple[Declaration, Source]:
        return self._kernel, self._source

    def __setstate__(self, state: tuple[Declaration, Source]) -> None:
        self._kernel, self._source = state
        self._prepare()

    def __repr__(self) -> str:
        return f"<TunableKernel {self._kernel.name}({', '.join(self._kernel.passed)})>"
