"""Tells the user's own modules from installed ones, and finds those that an import would run."""

import ast
import functools
import importlib.util
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

LIBRARIES = ("autotune", "cupy", "numba", "numpy", "torch", "triton")
_INSTALLED = {"site-packages", "dist-packages"}


def is_users(module: object) -> bool:
    """Whether a module is the user's own, and not one that is installed."""
    if not isinstance(module, ModuleType):
        return module is None
    name, file = module.__name__, vars(module).get("__file__")
    folders = vars(module).get("__path__") or ()  # A namespace package has nothing else.
    paths = [Path(file)] if file else [Path(folder, "__init__.py") for folder in folders]
    return name == "__main__" or any(_is_users_file(name, path) for path in paths)


def imported_names(module: str, members: Iterable[str], level: int, package: str) -> list[str]:
    """The full names in an import statement. A member may be a module too."""
    parents = package.rsplit(".", level - 1)[:1] if level else []
    base = ".".join(filter(None, [*parents, module]))
    return [base, *(f"{base}.{member}" for member in members)]


def users_sources(names: Iterable[str]) -> dict[str, bytes]:
    """The user's files that importing these would run, directly or not. None is run here."""
    sources, waiting = dict[str, bytes](), [*names]
    while waiting:
        for name, path in _users_files(waiting.pop()):
            if name not in sources:
                sources[name] = path.read_bytes()
                package = name if path.stem == "__init__" else name.rpartition(".")[0]
                waiting += _imports(ast.parse(sources[name], path), package)
    return sources


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            members = [alias.name for alias in node.names]
            yield from imported_names(node.module or "", members, node.level, package)


def _users_files(module: str) -> Iterator[tuple[str, Path]]:
    """Its file and its parents'. `find_spec` would import the parents of a dotted name."""
    name, *parts = module.split(".")
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return
    if spec is None:
        return
    found = [(name, Path(spec.origin or ""))]
    folders = [*map(Path, spec.submodule_search_locations or ())]
    for part in parts:
        name, folders = f"{name}.{part}", [folder / part for folder in folders]
        found += [(name, x) for at in folders for x in (at / "__init__.py", Path(f"{at}.py"))]
    yield from ((name, x) for name, x in found if x.is_file() and _is_users_file(name, x))


@functools.cache
def _is_users_file(module: str, path: Path) -> bool:
    if path.suffix != ".py" or module.partition(".")[0] in LIBRARIES:
        return False
    # An installer leaves its records beside the top-level package.
    folders = path.parents[: module.count(".") + 1 + (path.stem == "__init__")]
    is_installed = any(folders[-1].glob("*.dist-info")) or not _INSTALLED.isdisjoint(path.parts)
    return not (is_installed or path.is_relative_to(sysconfig.get_path("stdlib")))
