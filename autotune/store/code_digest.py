"""A hash of the CUDA code that one kernel is made of.

The hash reads tokens, and so ignores comments, white space and the names of files. It leaves out
the functions and structs that the kernel cannot reach. It uses no compiler, so it is the same on
every machine. Where the text leaves doubt, the hash covers too much rather than too little.
"""

import hashlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from autotune.contract import CompileError, Kernel, Source

_TOKEN = re.compile(
    r"""
      //[^\n]* | /\*.*?\*/
    | R"([^\s(]*)\(.*?\)\1" | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'
    | \.?\d(?:[eEpP][+-]|[\w.'])* | \w+
    | <<=? | && | \|\| | \+\+ | -- | -> | :: | \#\# | [-+*/%&|^!=<>]=? | \n | \S
    """,
    re.VERBOSE | re.DOTALL,
)
_IDENTIFIER = re.compile(r"\b[^\W\d]\w*")
_HEADER_NAME = re.compile(r'"([^"]+)"|< ([^>]+) >')
_HEADER_SUFFIXES = {".h", ".hh", ".hpp", ".cuh", ".inc", ".inl"}
_ATTRIBUTE = re.compile(r"__\w+__|alignas|decltype|noexcept")
_CALLED_IMPLICITLY = {"begin", "end", "get"}  # Range-based loops and structured bindings call them.


@dataclass(frozen=True)
class _Declaration:
    text: str
    names: frozenset[str]
    """The declaration is reached through any of these. Without names, it is always reached."""
    mentions: frozenset[str]


def code_digest(kernel: Kernel) -> str:
    entry = " ".join([kernel.name, *(value for _, value in kernel.defines)])
    roots = frozenset(_IDENTIFIER.findall(entry))
    # The memo lives on the source, so a new `Source` of the same file reads the file again.
    digests: dict[frozenset[str], str] = vars(kernel.source).setdefault("code_digests", {})
    if roots not in digests:
        reached = _reachable(_declarations(_with_headers(kernel.source)), roots)
        digests[roots] = hashlib.sha256("\n".join(reached).encode()).hexdigest()
    return digests[roots]


@lru_cache(512)
def _tokens(text: str) -> list[str]:
    """The tokens of one file. A preprocessor directive counts as a single token."""
    # In a macro's definition, a space before the parenthesis changes the meaning.
    text = re.sub(r"(#\s*define\s+\w+)\(", r"\1@(", text.replace("\\\n", ""))
    words = (match[0] for match in _TOKEN.finditer(text) if match[0][:2] not in ("//", "/*"))
    tokens = []
    for _, (*line,) in itertools.groupby(words, "\n".__eq__):
        if line[0] != "\n":
            tokens += [" ".join(line)] if line[0] == "#" else line
    return tokens


def _with_headers(source: Source) -> tuple[str, ...]:
    """The source's tokens, with those of each header in place of its first `#include`."""
    tokens: list[str] = []
    included: dict[Path, list[str]] = {}

    def expand(file_tokens: Sequence[str], folder: Path) -> None:
        for token in file_tokens:
            if not token.startswith("# include "):
                tokens.extend([token] * (token != "# pragma once"))
            elif named := _HEADER_NAME.fullmatch(token.removeprefix("# include ")):
                include(find(named, folder), token)
            else:
                # A macro names this header, so any header in sight may be the one.
                tokens.append(token)
                macros = " ".join(token for token in tokens if token.startswith("# define "))
                headers = [find(named, folder) for named in _HEADER_NAME.finditer(macros)]
                beside = (path for each in (folder, *source.include_dirs) for path in _files(each))
                for header in filter(None, [*headers, *beside]):
                    include(header, token)

    def find(named: re.Match[str], folder: Path) -> Path | None:
        name = named[1] or named[2].replace(" ", "")
        places = (each / name for each in (folder, *source.include_dirs))
        return next((place.resolve() for place in places if place.is_file()), None)

    def include(header: Path | None, directive: str) -> None:
        if header is None:  # It belongs to the toolkit.
            tokens.append(directive)
        elif header not in included:
            included[header] = _tokens(_read(header))
            expand(included[header], header.parent)
        elif "# pragma once" not in included[header]:
            tokens.append(f"# include {list(included).index(header)}")

    expand(_tokens(source.text), source.path.parent)
    return tuple(tokens)


@lru_cache(64)
def _declarations(tokens: tuple[str, ...]) -> list[_Declaration]:
    if tokens.count("{") != tokens.count("}"):  # The branches of an `#if` can do this.
        return [_Declaration(" ".join(tokens), frozenset(), frozenset())]
    prefixes = tuple(prefix for token in tokens for prefix in _pasted_prefixes(token))
    declarations = []
    for part in _split(tokens):
        text, names = " ".join(part), _names(part)
        if any(name.startswith(prefixes) for name in names):
            names = frozenset()
        declarations.append(_Declaration(text, names, frozenset(_IDENTIFIER.findall(text))))
    return declarations


def _pasted_prefixes(directive: str) -> list[str]:
    """How the names begin that a macro makes with `##`. A parameter can begin any name."""
    if "##" not in directive:
        return []
    parameters = {"__VA_ARGS__", *directive.partition(")")[0].split()}
    return ["" if word in parameters else word for word in re.findall(r"(\w+) ##", directive)]


def _split(tokens: Sequence[str]) -> Iterator[Sequence[str]]:
    """The directives and declarations at namespace scope."""
    start = depth = 0
    for end, token in enumerate(tokens, start=1):
        if token == "{" and not depth and _opens_scope(tokens[start:end]):
            complete = True
        elif token in ("{", "("):
            depth, complete = depth + 1, False
        elif token in ("}", ")"):
            depth = max(depth - 1, 0)
            complete = token == "}" and not depth and tokens[end : end + 1] != (";",)
        else:
            complete = not depth and (token == ";" or (token[0] == "#" and start == end - 1))
        if complete:
            yield tokens[start:end]
            start = end
    yield tokens[start:]


def _opens_scope(head: Sequence[str]) -> bool:
    return "namespace" in head or head == ("extern", '"C"', "{")


def _names(tokens: Sequence[str]) -> frozenset[str]:
    """The names that a plain function or struct definition may have; none for anything else."""
    if "{" not in tokens or any(token.startswith(("# define", "# undef")) for token in tokens):
        return frozenset()
    head = tokens[: tokens.index("{")]
    if "operator" in head or ("=" in head and head[0] != "template"):
        return frozenset()
    if tokens[-2:] == ("}", ";") and head[-2:-1] == ("struct",):
        return frozenset(head[-1:])
    called = [word for word, following in itertools.pairwise(head) if following == "("]
    if tokens[-1] != "}" or head[-1:] != (")",) or not all(map(str.isidentifier, called)):
        return frozenset()
    return frozenset(word for word in called if not _ATTRIBUTE.fullmatch(word))


def _reachable(declarations: Sequence[_Declaration], roots: frozenset[str]) -> list[str]:
    mentioned = {*roots, *_CALLED_IMPLICITLY}
    while True:
        reached = [each for each in declarations if not each.names or each.names & mentioned]
        wider = mentioned.union(*(each.mentions for each in reached))
        if wider == mentioned:
            return [each.text for each in reached]
        mentioned = wider


def _files(folder: Path) -> list[Path]:
    return sorted(path.resolve() for path in folder.glob("*") if path.suffix in _HEADER_SUFFIXES)


def _read(header: Path) -> str:
    try:
        return header.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise CompileError(f"cannot read {header}: {error.strerror}") from None
