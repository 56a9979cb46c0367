"""A kernel's text for the compiler, in which each tunable has its config's value throughout."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from autotune.contract import CompileError, Kernel
from autotune.contract.source import CORE_HEADERS
from autotune.store.includes import IDENTIFIER, TOKEN, expansion

_REDEFINITION = re.compile(r"^[ \t]*#[ \t]*(define|undef)[ \t]+(\w+)", re.MULTILINE)
_CONDITION = re.compile(r"^[ \t]*#[ \t]*(?:el)?if(?:n?def)?\b(.*)", re.MULTILINE)
_TEMPLATE_HEAD = re.compile(r"\btemplate\s*<((?:[^<>;{}]|<[^<>;{}]*>)*)>")
_KERNEL_HEAD = re.compile(r"[^{;]*\b__global__\b[^{;]*")
_PARAMETER = re.compile(r"(\w+)\s+(\w+)\s*(?==|,|\Z)")
_CHECK = re.compile(r"<the value of (\w+)>")

# Whether a line that redefines a tunable counts is for the preprocessor to say. So the tunable gets
# its value through a second macro, and must still follow that macro at the end of the source.
_WATCHED = "#define {name} __autotune_value_{name}\n#define __autotune_value_{name} {value}"
_STILL_WATCHED = """#undef __autotune_value_{name}
#define __autotune_value_{name} 0x7a57e
#line 1 "<the value of {name}>"
#if {name} != 0x7a57e
#error
#endif
#line 1 "<the tunables>"
#undef __autotune_value_{name}
#define __autotune_value_{name} {value}"""
# A macro would replace a template parameter's name, so only the kernel's name sees this one.
_DEFINED_LATE = """#line 1 "<the value of {name}>"
#ifdef {name}
#error
#endif
#line 1 "<the tunables>"
#define {name} {value}"""


@dataclass(frozen=True)
class _Uses:
    """What one file does with names that may be tunables."""

    overrides: dict[str, list[str]]
    """The places, as a file and a line, where each macro may be overridden."""
    conditions: dict[str, str]
    template_parameters: dict[str, bool]
    """Whether each is a type."""
    kernel_parameters: set[tuple[str, str]]
    """Each template kernel's name, with each of its parameters."""


def with_macros(kernel: Kernel) -> str:
    """The macros, then the source under its own file name and line numbers."""
    source, files = kernel.source, _own_files(kernel)
    before, after = [], []
    for name, value in kernel.defines:
        if any(name in file.template_parameters for file in files):
            before.append(_as_constant(kernel, name, value, files))
            after.append(_DEFINED_LATE.format(name=name, value=value))
        elif any(name in file.overrides for file in files):
            before.append(_WATCHED.format(name=name, value=value))
            after.append(_STILL_WATCHED.format(name=name, value=value))
        else:
            before.append(f"#define {name} {value}")
    path = re.sub(r'["\\\n\r\ud800-\udfff]', "_", source.path.as_posix())
    return "\n".join([*before, f'#line {source.first_line} "{path}"', source.text, "", *after, ""])


def require_no_override(kernel: Kernel, error: CompileError) -> None:
    """Name the line, if the compiler stopped at one of the checks that `with_macros` adds."""
    if check := _CHECK.search(str(error)):
        name = check[1]
        places = [place for file in _own_files(kernel) for place in file.overrides.get(name, ())]
        raise CompileError(
            f"error: {' or '.join(places) or 'a #define'} overrides {name}, which the config or "
            f"an option sets; delete that line, or put its #define under #ifndef {name}"
        ) from None


def _as_constant(kernel: Kernel, name: str, value: str, files: Sequence[_Uses]) -> str:
    """A declaration for the code outside the template, which the parameter hides inside it."""
    for file in files:
        if name in file.conditions:
            raise CompileError(
                f"error: {file.conditions[name]} tests {name}, which is a template parameter and "
                "so cannot be a macro; use `if constexpr`, or rename the parameter"
            )
    words = IDENTIFIER.findall(kernel.name)
    is_hidden = any((word, name) in file.kernel_parameters for word in words for file in files)
    if is_hidden and name not in words:
        raise CompileError(
            f"error: the kernel's template parameter {name} hides the tunable; put {name} among "
            f"the template arguments in its name, {kernel.name!r}"
        )
    if IDENTIFIER.match(value) and name in words:
        return ""  # The source may be what declares this value.
    is_type = any(file.template_parameters.get(name) for file in files)
    return f"using {name} = {value};" if is_type else f"constexpr auto {name} = {value};"


def _own_files(kernel: Kernel) -> list[_Uses]:
    source, core = kernel.source, CORE_HEADERS.resolve()
    headers = expansion(kernel).headers.items()
    own = (_uses(path, 1, text) for path, text in headers if not path.is_relative_to(core))
    return [_uses(source.path, source.first_line, source.text), *own]


@lru_cache(256)
def _uses(path: Path, first_line: int, text: str) -> _Uses:
    def place(match: re.Match[str]) -> str:
        return f"{path}:{first_line + code.count(chr(10), 0, match.start())}"

    def without_comment(token: re.Match[str]) -> str:
        return " " + "\n" * token[0].count("\n") if token[0][:2] in ("//", "/*") else token[0]

    code = TOKEN.sub(without_comment, text)
    overrides: dict[str, list[str]] = {}
    tested: dict[str, str] = {}
    for match in _REDEFINITION.finditer(code):
        action, name = match.groups()
        guard = code[max(0, match.start() - 200) : match.start()].split()[-2:]
        is_default = action == "define" and guard == ["#ifndef", name]
        is_last_use = action == "undef" and not re.search(rf"\b{name}\b", code[match.end() :])
        if not (is_default or is_last_use):
            overrides.setdefault(name, []).append(place(match))
    for match in _CONDITION.finditer(code):
        tested = dict.fromkeys(IDENTIFIER.findall(match[1]), place(match)) | tested
    kinds: dict[str, bool] = {}
    of_kernels = set()
    for head in _TEMPLATE_HEAD.finditer(code):
        own = {name: kind in ("class", "typename") for kind, name in _PARAMETER.findall(head[1])}
        kinds |= own
        if declaration := _KERNEL_HEAD.match(code, head.end()):
            of_kernels |= set(itertools.product(re.findall(r"(\w+)\s*\(", declaration[0]), own))
    return _Uses(overrides, tested, kinds, of_kernels)
