"""The headers that a compiler says it has read."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

DESCRIPTION_HEADERS = Path(__file__).with_name("include")


@dataclass(frozen=True)
class Header:
    path: str
    includer: "Header | None"
    """None if the source itself included this header."""


def include_tree(lines: Sequence[tuple[int, str]]) -> list[Header]:
    """The headers of a compiler's trace, which gives each one's depth, from 0, and its path."""
    headers: list[Header] = []
    stack: list[Header] = []
    for depth, path in lines:
        del stack[depth:]
        stack.append(Header(path, stack[-1] if stack else None))
        headers.append(stack[-1])
    return headers


def outermost(headers: Sequence[Header], folders: Sequence[Path]) -> list[str]:
    """The headers under `folders` that a file outside those folders included."""
    prefixes = tuple(f"{folder}/" for folder in folders)
    paths = (
        header.path
        for header in headers
        if header.path.startswith(prefixes)
        and not (header.includer and header.includer.path.startswith(prefixes))
    )
    return list(dict.fromkeys(paths))


def include_names(headers: Sequence[Header], search_path: Sequence[Path]) -> tuple[str, ...]:
    """Each header's name within the search path, so that a binary outlives a move of its folders.

    A header's name beside its includer is listed too, since a file there would be found first.
    """
    prefixes = sorted((f"{folder}/" for folder in search_path), key=len, reverse=True)

    def name(header: Header) -> str:
        return header.path.removeprefix(next(filter(header.path.startswith, prefixes), ""))

    names = set(map(name, headers))
    names |= {str(Path(name(h.includer)).parent / name(h)) for h in headers if h.includer}
    return tuple(sorted(names))


def contents_digest(name: str, search_path: Sequence[Path]) -> str:
    """A hash of every file of this name, so that one which shadows another counts; "" for none."""
    paths = [name] if name.startswith("/") else [f"{folder}/{name}" for folder in search_path]
    found = b""
    for index, path in enumerate(paths):
        try:
            with open(path, "rb") as file:  # noqa: PTH123 (a Path costs as much as the read)
                found += b"%d %b" % (index, hashlib.sha256(file.read()).digest())
        except OSError:
            continue
    return hashlib.sha256(found).hexdigest()[:32] if found else ""


def changed_since(time_ns: int, headers: Sequence[Header]) -> bool:
    try:
        return any(Path(header.path).stat().st_ctime_ns >= time_ns for header in headers)
    except OSError:
        return True
