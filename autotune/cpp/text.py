"""Pieces of C++ source. Whatever a user has named reaches a source only through `literal`."""

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_RUNTIME = Path(__file__).with_name("include")
_NAMESPACE = "autotune::launch"
_LOCAL_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)
_LINE_BYTES = 96
# An octal escape ends after three digits, unlike a hexadecimal one. `?` could start a trigraph.
_ESCAPES = [
    chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
    for byte in range(256)
]


def literal(content: str | bytes) -> str:
    """A string literal, which is also safe in a `//` comment."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    return f'"{"".join(map(_ESCAPES.__getitem__, data))}"'


def long_literal(data: bytes) -> str:
    return "\n".join(
        literal(data[at : at + _LINE_BYTES]) for at in range(0, len(data), _LINE_BYTES)
    )


def braced(items: Iterable[object]) -> str:
    parts = (str(item).lower() if isinstance(item, bool) else str(item) for item in items)
    return f"{{{', '.join(parts)}}}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@cache
def namespace() -> str:
    """Each version of the runtime has its own, so that exports of several can share a program."""
    return f"{_NAMESPACE}_{digest(''.join(x.read_text() for x in sorted(_RUNTIME.glob('*.h'))))}"


def runtime(*names: str) -> str:
    """The text of these files in include/, after that of those which they include."""
    parts: dict[str, str] = {}

    def add(name: str) -> None:
        text = (_RUNTIME / name).read_text()
        for other in _LOCAL_INCLUDE.findall(text):
            add(other)
        text = _LOCAL_INCLUDE.sub("", text).replace("#pragma once\n", "")
        parts[name] = guarded(text.replace(_NAMESPACE, namespace()))

    for name in names:
        add(name)
    return "\n".join(parts.values())


def guarded(text: str) -> str:
    macro = f"AUTOTUNE_{digest(text).upper()}"
    return f"#ifndef {macro}\n#define {macro}\n{text.rstrip()}\n#endif\n"
