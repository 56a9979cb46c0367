"""Rewrites the `__shared__` declarations in preprocessed source.

A block runs on one host thread, so its shared memory is that thread's own.
"""

import re

_PARENTHESES = r"\((?:[^()]|" * 6 + r"[^()]" + r")*+\)" * 6  # balanced, to a depth of six
_ALIGNMENT = rf"\b(?:__attribute__|alignas)\s*{_PARENTHESES}"
_LINE_MARKER = r"(?m:^#.*)"
_STORAGE = rf"(?:\b(?:extern|static|__shared__)\b|{_ALIGNMENT}|{_LINE_MARKER})"
_ARRAY = re.compile(r"(?P<type>[^;]*?)\b(?P<name>\w+)\s*\[\s*\](?P<rows>[^;]*);")
_TOKEN = re.compile(
    r"""
      "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])'
    | (?P<namespace> (?: \bnamespace\b[\w\s:]* | \bextern\s*"C"\s* ) \{ )
    | (?P<open> \{ ) | (?P<close> \} )
    | (?P<declaration> (?:(?:\b(?:extern|static|volatile)\b|ALIGNMENT)\s*)* \b__shared__\b [^;]* ; )
    """.replace("ALIGNMENT", _ALIGNMENT),
    re.VERBOSE,
)


def host_shared(text: str) -> str:
    scopes: list[str | None] = []  # a namespace's opening, or None for any other brace
    declared: set[tuple[str | None, ...]] = set()

    def rewrite(token: re.Match[str]) -> str:
        if token.lastgroup in ("namespace", "open"):
            scopes.append(token["namespace"])
        elif token.lastgroup == "close":
            del scopes[-1:]
        elif token.lastgroup == "declaration":
            return declare(token[0])
        return token[0]

    def declare(declaration: str) -> str:
        array = _ARRAY.fullmatch(re.sub(_STORAGE, " ", declaration))
        if not (array and re.search(r"\bextern\b", declaration)):
            return _static(declaration)
        kind, name, rows = (" ".join(part.split()) for part in array.groups())
        lines = "".join(re.findall(rf"\n|{_LINE_MARKER}", declaration))
        if None in scopes:
            return f"{kind} (&{name})[]{rows} = autotune::host::DynamicShared();{lines}"
        if (*scopes, name) in declared:
            return lines
        declared.add((*scopes, name))
        return (
            f"static thread_local {kind} (*{name}){rows};"
            f"static autotune::host::SharedBinding autotune_binds_{name}("
            f"[](void* start) {{ {name} = decltype({name})(start); }});{lines}"
        )

    return _TOKEN.sub(rewrite, text) if "__shared__" in text else text


def _static(declaration: str) -> str:
    """The host compiler wants `alignas` before the keywords, where CUDA lets it follow them."""
    pattern = rf"(?s)(.*?)\b__shared__\b(\s*{_ALIGNMENT})?"
    return re.sub(pattern, r"\2 \1thread_local", declaration, count=1)
