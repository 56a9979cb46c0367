"""Compiles one kernel of a whole CUDA program to a cubin with nvcc. The host code never runs."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from cuda import bindings, pathfinder

from autotune.backends.binaries import Binary, search_path, translation_unit
from autotune.backends.command import run_compiler
from autotune.backends.cuda.ptxas import architecture, reported
from autotune.backends.headers import Header
from autotune.backends.scratch import scratch_folder
from autotune.contract import CompileError, Kernel, ResourceError

_OPTIONS = ("--std=c++17", "--expt-relaxed-constexpr", "--extended-lambda", "--disable-warnings")
_SYSTEM = (Path("/usr/include"), Path("/usr/lib/gcc"))
_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")
_LIBRARIES = ("cublas", "cufft", "curand", "cusolver", "cusparse")
# nvcc cannot be asked for a kernel's symbol, but the PTX of a pointer to it has that.
_POINTER = "__device__ auto __autotune_entry = {};"
_ENTRY = re.compile(r"^.* __autotune_entry = ([\w$]+);", re.MULTILINE)


@dataclass(frozen=True)
class Nvcc:
    capability: int
    uses_stand_ins = False

    @property
    def version(self) -> str:
        settings = (os.environ.get(name, "") for name in _VARIABLES)
        return " ".join([_ask(nvcc_path(), "--version"), *settings])

    @property
    def target(self) -> str:
        major = bindings.__version__.partition(".")[0]
        return f"nvcc for CUDA {major} sm_{self.capability} {_OPTIONS}"

    @property
    def include_dirs(self) -> tuple[Path, ...]:
        try:
            plan = _ask(nvcc_path(), "--dryrun", "--ptx", "-x", "cu", os.devnull)
        except ResourceError:  # An imported binary needs no compiler.
            return ()
        own = re.findall(r'^#\$ INCLUDES="-I([^"]+)"', plan, re.MULTILINE)
        # The preprocessor shortens the paths of the system's headers, and not of the others.
        return *map(Path, own), *(Path(each).resolve() for each in own), *_wheels(), *_SYSTEM

    def suited_to(self, kernel: Kernel) -> Self:
        return self

    def compile(
        self, kernel: Kernel, first: Sequence[str] = (), headers: list[Header] | None = None
    ) -> Binary:
        options = [*_OPTIONS, f"-arch={architecture(self.capability)}", *kernel.options]
        if any(re.match("--?std=", option) for option in kernel.options):
            options.remove("--std=c++17")
        own = search_path(self, kernel, toolkit=False)
        text = f"{translation_unit(kernel, first)}\n{_POINTER.format(kernel.name)}\n"
        with scratch_folder() as folder:
            # nvcc hands its arguments to a shell, so it is given only links with plain names.
            links = {f"__folder{index}": each for index, each in enumerate([*own, *_wheels()])}
            for name, target in links.items():
                (folder / name).symlink_to(target)
            includes = [f"-I{name}" for name in list(links)[: len(own)]]
            includes += [f"-Xcompiler=-idirafter,{name}" for name in list(links)[len(own) :]]
            (folder / "__unit.cu").write_text(text, errors="replace")
            to_ptx = [nvcc_path(), *options, *includes, "-Xcompiler=-H", "--ptx", "__unit.cu"]
            run_compiler("nvcc", to_ptx, "", folder, headers, links)

            ptx = (folder / "__unit.ptx").read_text(errors="replace")
            if not (entry := _ENTRY.search(ptx)):
                raise CompileError(f"error: {kernel.name} is not a __global__ function")
            (folder / "__unit.ptx").write_text(ptx.replace(entry[0], ""))
            to_cubin = [nvcc_path(), *options, f"-Xptxas=-v,--entry={entry[1]}", "--cubin"]
            _, report = run_compiler("nvcc", [*to_cubin, "__unit.ptx"], "", folder)
            return reported(kernel, (folder / "__unit.cubin").read_bytes(), entry[1], report, ptx)


def nvcc_path() -> str:
    toolkits = (os.environ.get("CUDA_HOME"), "/usr/local/cuda")
    folders = [*os.get_exec_path(), *(f"{toolkit}/bin" for toolkit in toolkits if toolkit)]
    name = os.environ.get("CUDACXX") or "nvcc"
    if not (path := shutil.which(name, path=os.pathsep.join(folders))):
        raise ResourceError(
            f'compiler="nvcc" needs {name}, which was not found: install the CUDA toolkit, or set '
            "CUDACXX to its nvcc"
        )
    return str(Path(path).absolute())


@cache
def _ask(nvcc: str, *arguments: str) -> str:
    try:
        return "".join(run_compiler("nvcc", [nvcc, *arguments], ""))
    except CompileError as error:
        raise ResourceError(f"{nvcc} does not work: {error}") from None


@cache
def _wheels() -> tuple[Path, ...]:
    """A small toolkit lacks the libraries' headers, which PyTorch's and CuPy's wheels bring."""
    found = map(pathfinder.find_nvidia_header_directory, _LIBRARIES)
    return tuple(dict.fromkeys(Path(folder) for folder in found if folder))
