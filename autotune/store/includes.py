"""A kernel's source as tokens, with the headers that it may include. No compiler is asked."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from autotune.contract import CompileError, Kernel, Source
from autotune.contract.source import CORE_HEADERS, STANDARD_HEADERS

TOKEN = re.compile(
    r"""
      //[^\n]* | /\*.*?\*/
    | R"([^\s(]*)\(.*?\)\1" | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'
    | \.?\d(?:[eEpP][+-]|[\w.'])* | \w+
    | <<=? | && | \|\| | \+\+ | -- | -> | :: | \#\# | [-+*/%&|^!=<>]=? | \n | \S
    """,
    re.VERBOSE | re.DOTALL,
)
IDENTIFIER = re.compile(r"\b[^\W\d]\w*")
_HEADER_NAME = re.compile(r'"([^"]+)"|< ([^>]+) >')
_PROBE = re.compile(r"__has_include(?:_next)? \( ([^)]+) \)")
_HEADER_SUFFIXES = {".h", ".hh", ".hpp", ".cuh", ".inc", ".inl"}
# What is added to a stand-in goes here. It changes no kernel that compiled without it.
_ADDITIONS = STANDARD_HEADERS / "more"


@dataclass(frozen=True)
class Expansion:
    tokens: tuple[str, ...]
    """The source's, with those of each header in place of its first `#include`."""
    headers: dict[Path, str]
    """The text of each header. The toolkit's are left out."""
    probes_found: tuple[str, ...]
    """The names of the headers that `__has_include` may ask about, and that are there."""
    depends_on_macros: bool
    """Whether a macro names a header."""


def expansion(kernel: Kernel) -> Expansion:
    """The memo lives on the source, so a new `Source` of the same file reads the files again."""
    source = kernel.source
    memos: dict[tuple[str, ...], Expansion] = vars(source).setdefault("expansions", {})
    if () not in memos:
        memos[()] = _Walk(source, ()).expansion()
    values = tuple(value for _, value in kernel.defines) if memos[()].depends_on_macros else ()
    if values not in memos:
        memos[values] = _Walk(source, [" ".join(tokens_of(each)) for each in values]).expansion()
    return memos[values]


def has_edited_header(source: Source) -> bool:
    """Whether a compiler would now read other text than the source's fingerprints cover."""
    core, memos = CORE_HEADERS.resolve(), vars(source).get("expansions", {}).values()
    read = {path: text for memo in memos for path, text in memo.headers.items()}
    own = (path for path in read if not path.is_relative_to(core) and path.is_file())
    return any(_read(path) != read[path] for path in own)


@lru_cache(512)
def tokens_of(text: str) -> list[str]:
    """The tokens of one file. A preprocessor directive counts as a single token."""
    # In a macro's definition, a space before the parenthesis changes the meaning.
    text = re.sub(r"(#\s*define\s+\w+)\(", r"\1@(", re.sub(r"\\[ \t\r]*\n", "", text))
    words = (match[0] for match in TOKEN.finditer(text) if match[0][:2] not in ("//", "/*"))
    tokens = []
    for _, (*line,) in itertools.groupby(words, "\n".__eq__):
        if line[0] != "\n":
            tokens += [" ".join(line)] if line[0] == "#" else line
    return tokens


class _Walk:
    """Follows every `#include`, under any condition. `values` are the kernel's macros'."""

    def __init__(self, source: Source, values: Sequence[str]) -> None:
        self._source, self._values = source, values
        self._tokens: list[str] = []
        self._texts: dict[Path, str] = {}
        self._probes: list[tuple[str, Path]] = []
        self._depends_on_macros = False

    def expansion(self) -> Expansion:
        self._expand(self._source.text, self._source.path.parent)
        found = []
        for operand, folder in self._probes:
            for named in self._names(operand):
                if header := self._find(named, folder):
                    found.append(named[0])
                    if header not in self._texts:  # Its being there is enough to change the code.
                        self._tokens.append(f"# has {named[0]}")
        return Expansion(tuple(self._tokens), self._texts, tuple(found), self._depends_on_macros)

    def _expand(self, text: str, folder: Path) -> None:
        for token in tokens_of(text):
            if token[0] == "#":
                self._probes += ((operand, folder) for operand in _PROBE.findall(token))
            if token.startswith("# include "):
                self._follow(token, folder)
            elif token != "# pragma once":
                self._tokens.append(token)
                if token.startswith(("# include_next ", "# import ")):
                    for named in _HEADER_NAME.finditer(token):
                        self._include_new(self._every(_name(named), folder))

    def _follow(self, directive: str, folder: Path) -> None:
        if named := _HEADER_NAME.fullmatch(operand := directive.removeprefix("# include ")):
            self._include(self._find(named, folder), directive)
            return
        # A macro names this header, so any header in sight may be the one.
        self._tokens.append(directive)
        headers = [self._find(named, folder) for named in self._names(operand)]
        folders = (folder, *self._source.include_dirs)
        beside = (path for each in folders for path in _files(each))
        for header in filter(None, [*headers, *beside]):
            self._include(header, directive)
        words = set(IDENTIFIER.findall(f"{operand} {self._macros()}"))
        self._include_new(path for each in folders for path in _spelt_with(words, each))

    def _names(self, operand: str) -> list[re.Match[str]]:
        if named := _HEADER_NAME.fullmatch(operand):
            return [named]
        self._depends_on_macros = True
        return list(_HEADER_NAME.finditer(self._macros()))

    def _macros(self) -> str:
        definitions = (token for token in self._tokens if token.startswith("# define "))
        return " ".join([*definitions, *self._values])

    def _find(self, named: re.Match[str], folder: Path) -> Path | None:
        """Only a name in quotes is looked for beside its includer."""
        first = folder if named[1] else self._source.path.parent
        return next(self._every(_name(named), first), None)

    def _every(self, name: str, first: Path) -> Iterator[Path]:
        places = (each / name for each in (first, *self._source.include_dirs))
        return (place.resolve() for place in places if place.is_file())

    def _include_new(self, headers: Iterator[Path]) -> None:
        for header in headers:
            if header not in self._texts:
                self._include(header, "")

    def _include(self, header: Path | None, directive: str) -> None:
        if header is None:  # It belongs to the toolkit.
            self._tokens.append(directive)
        elif header.parent == _ADDITIONS.resolve():
            return
        elif header not in self._texts:
            self._texts[header] = _read(header)
            self._expand(self._texts[header], header.parent)
        elif "# pragma once" not in tokens_of(self._texts[header]):
            self._tokens.append(f"# include {list(self._texts).index(header)}")


def _name(named: re.Match[str]) -> str:
    return named[1] or named[2].replace(" ", "")


def _files(folder: Path) -> list[Path]:
    return sorted(path.resolve() for path in folder.glob("*") if path.suffix in _HEADER_SUFFIXES)


def _spelt_with(words: set[str], folder: Path, depth: int = 4) -> Iterator[Path]:
    """The files under `folder` whose paths a macro could make of these words with `#`."""
    for path in sorted(folder.glob("*")):
        if (parts := set(IDENTIFIER.findall(path.name))) and parts <= words:
            if path.is_file():
                yield path.resolve()
            elif depth:
                yield from _spelt_with(words, path, depth - 1)


def _read(header: Path) -> str:
    try:
        return header.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise CompileError(f"cannot read {header}: {error.strerror}") from None
