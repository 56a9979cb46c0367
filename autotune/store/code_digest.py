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

from autotune.contract import Kernel
from autotune.store.includes import IDENTIFIER, expansion

_ATTRIBUTE = re.compile(r"__\w+__|alignas|decltype|noexcept")
# Range-based loops, structured bindings and the libraries' templates call these.
_CALLED_IMPLICITLY = {"begin", "end", "get", "swap"}
_REACHES_OUTSIDE = ("# define", "# undef", "# pragma push_macro", "# pragma pop_macro")
_BRACKETS = {"{": (1, 0), "}": (-1, 0), "(": (0, 1), ")": (0, -1)}


@dataclass(frozen=True)
class _Declaration:
    text: str
    names: frozenset[str]
    """The declaration is reached through any of these. Without names, it is always reached."""
    mentions: frozenset[str]


def code_digest(kernel: Kernel) -> str:
    entry = " ".join([kernel.name, *itertools.chain(*kernel.defines)])
    roots = frozenset(IDENTIFIER.findall(entry))
    expanded = expansion(kernel)
    digests: dict[frozenset[str], str] = vars(expanded).setdefault("code_digests", {})
    if roots not in digests:
        reached = _reachable(_declarations(expanded.tokens), roots)
        digests[roots] = hashlib.sha256("\n".join(reached).encode()).hexdigest()
    return digests[roots]


@lru_cache(64)
def _declarations(tokens: tuple[str, ...]) -> list[_Declaration]:
    if tokens.count("{") != tokens.count("}"):  # The branches of an `#if` can do this.
        return [_Declaration(" ".join(tokens), frozenset(), frozenset())]
    prefixes = tuple(prefix for token in tokens for prefix in _pasted_prefixes(token))
    if _hides_structure(tokens) or any("__COUNTER__" in token for token in tokens):
        prefixes = ("",)
    declarations = []
    for part in _split(tokens):
        text, names = " ".join(part), _names(part)
        if any(name.startswith(prefixes) for name in names):
            names = frozenset()
        declarations.append(_Declaration(text, names, frozenset(IDENTIFIER.findall(text))))
    return declarations


def _hides_structure(tokens: Sequence[str]) -> bool:
    """Whether a macro, or a branch of an `#if` with an `#else`, has a bracket without its pair."""
    depth = (0, 0)
    branches: list[tuple[tuple[int, int], bool]] = []  # The depth at each `#if`; has it an `#else`?
    for token in tokens:
        if step := _BRACKETS.get(token):
            depth = depth[0] + step[0], depth[1] + step[1]
        elif token.startswith("# define "):
            words = token.split()
            if any(words.count(left) != words.count(right) for left, right in ("{}", "()")):
                return True
        elif token.startswith("# if"):
            branches.append((depth, False))
        elif token.startswith(("# el", "# endif")) and branches:
            start, has_else = branches.pop()
            if token.startswith("# el"):
                branches.append((start, has_else := True))
            if has_else and depth != start:
                return True
    return depth != (0, 0)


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
    if "{" not in tokens or any(token.startswith(_REACHES_OUTSIDE) for token in tokens):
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
