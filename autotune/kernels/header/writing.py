"""The text of a header: the runtime, the binaries, and a function for each set of dtypes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from autotune.contract import AutotuneError, Op, UsageError, numpy_dtype
from autotune.cpp.launches import LaunchCode, card, host_type
from autotune.cpp.text import braced, digest, guarded, literal, namespace, runtime
from autotune.kernels.arguments import covers
from autotune.kernels.declaration import Declaration, argument_of
from autotune.kernels.header.entries import Tuned, stored_for, tuned_on_gpus
from autotune.kernels.header.parameters import Leaf
from autotune.kernels.header.variants import number
from autotune.kernels.problem import KernelProblem

_PREFACE = """// The kernel {kernel}, exported by autotune. It needs C++17. Do not edit it.
//
// tuned::{name} launches it on a stream of the current device. An array is {{pointer, size}} or
// {{pointer, {{rows, columns, ...}}}}. After a failure, tuned::{name}_error() says why.
//
"""
_TYPE_HEADERS = {"__half": "cuda_fp16.h", "__nv_bfloat16": "cuda_bf16.h", "__nv_fp8": "cuda_fp8.h"}
_FLAG_GAP = 15  # From zero, that is as far as two flags that differ are for dispatch.


def header(kernel: Declaration, op: Op[KernelProblem], name: str) -> str:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)):
        raise UsageError(f"name must be a C++ identifier, not {name!r}")
    groups: dict[tuple[str, ...], list[Tuned]] = defaultdict(list)
    for tuned in tuned_on_gpus(kernel, op):
        groups[tuple(_parameter_type(kernel, tuned, leaf) for leaf in tuned.leaves)].append(tuned)
    if not any(tuned.winner for group in groups.values() for tuned in group):
        on_cpu = any(not device.is_gpu for device, _ in stored_for(op))
        why = ", and one from the CPU never stands for a GPU's" * on_cpu
        raise AutotuneError(f"{kernel.short_name} has no winner on any GPU{why}: tune it first")

    code, overloads = LaunchCode(), [_Overload(kernel, *each) for each in groups.items()]
    private = [line for at, each in enumerate(overloads) for line in each.private(at, code)]
    private = ["inline thread_local Message message;", *code.kernels(), *private]
    inner = f"{namespace()}::export_{digest(''.join([name, *private]))}"
    public = [line for at, each in enumerate(overloads) for line in each.public(at, name, inner)]
    spelt = "".join(type_ for types in groups for type_ in types)
    body = [
        *(f"#include <{file}>" for word, file in _TYPE_HEADERS.items() if word in spelt),
        f"namespace {inner} {{",
        *private,
        "}\n\nnamespace tuned {",
        *public,
        f"inline const char* {name}_error() {{ return ::{inner}::message.text; }}",
        "}",
    ]
    held = (
        f"//   {literal(x.label)} on {literal(x.device.name)}: {x.standing}\n"
        for group in groups.values()
        for x in group
    )
    preface = _PREFACE.format(kernel=literal(kernel.name), name=name) + "".join(held)
    return "\n".join([preface, runtime("selection.h"), guarded("\n".join(body))])


class _Overload:
    """The entries whose arguments have the same types in C++."""

    def __init__(self, kernel: Declaration, types: Sequence[str], entries: list[Tuned]) -> None:
        self._kernel, self._types, self._entries = kernel, types, entries
        self._leaves = leaves = entries[0].leaves
        self._arrays = [at for at, leaf in enumerate(leaves) if leaf.is_array]
        self._numbers = [at for at, leaf in enumerate(leaves) if leaf.is_number]
        self._fixed = [at for at in self._numbers if self._is_fixed(at)]
        self._strided = [at for at in self._arrays if _is_in(kernel.roles.strided, leaves[at])]
        for tuned in entries:
            if any(x and x.types != tuned.types for x in (tuned.winner, tuned.first)):
                raise UsageError(f"the types of {kernel.short_name}'s numbers depend on its config")
            if any(tuned.leaves[at].itemsize != leaves[at].itemsize for at in self._arrays):
                raise UsageError(f"{kernel.short_name} was tuned on structs of several sizes")

    def private(self, index: int, code: LaunchCode) -> Iterator[str]:
        functions: dict[str, str] = {}
        entries = [self._entry(tuned, code, functions) for tuned in self._entries]
        key = self._kernel.roles.key or ()
        operands = (self._leaves[at] for at in (*self._arrays, *self._strided, *self._fixed))
        is_key = braced(argument_of(leaf.name) in key for leaf in operands)
        yield f"namespace overload{index} {{"
        members = "".join(f" {self._types[at]} arg{at};" for at in self._numbers)
        yield f"struct Values {{{members} }};"
        yield from (f"inline auto {name}{text}\n}}" for text, name in functions.items())
        yield "inline void launch(CUstream stream, const Values& values, const Buffers& arrays) {"
        yield f"  static Selection<Values> selection({is_key}, {{"
        yield from (f"    {entry}," for entry in entries)
        yield "  });"
        yield f"  selection.launch(stream, values, arrays, {self._problem_of_call()});"
        yield "}\n}"

    def public(self, index: int, name: str, inner: str) -> Iterator[str]:
        yield f"[[nodiscard]] inline cudaError_t {name}("
        for at, (kind, leaf) in enumerate(zip(self._types, self._leaves, strict=True)):
            yield f"    {kind}{f' arg{at}' if leaf.dtype else ''},  // {literal(leaf.name)}"
        yield "    cudaStream_t stream = nullptr) {"
        yield f"  namespace runtime = ::{namespace()};"
        yield f"  return runtime::status_of(::{inner}::message, [&] {{"
        yield f"    runtime::Buffers arrays;\n    arrays.reserve({len(self._arrays)});"
        for at in self._arrays:
            leaf = self._leaves[at]
            role = f"runtime::Role::{_role(self._kernel, leaf)}"
            declared = braced([literal(leaf.name), role, at in self._strided, leaf.itemsize])
            yield f"    arrays.emplace_back(runtime::Declared{declared}, std::move(arg{at}));"
        values = braced(f"arg{at}" for at in self._numbers)
        yield f"    ::{inner}::overload{index}::launch(stream, {values}, arrays);"
        yield "  });\n}"

    def _is_fixed(self, at: int) -> bool:
        """Whether the number is part of a problem. A `2` for a float is only if it is asked for."""
        is_asked_for = self._kernel.roles.fixes(argument_of(self._leaves[at].name))
        is_whole = "int" in self._types[at] or self._types[at] == "bool"
        is_stored = all(tuned.leaves[at].value is not None for tuned in self._entries)
        return is_stored and bool(is_whole or is_asked_for)

    def _problem_of_call(self) -> str:
        arrays = {at: f"arrays[{n}]" for n, at in enumerate(self._arrays)}
        operands = [f"listing({arrays[at]}.shape)" for at in self._arrays]
        operands += (f"listing({arrays[at]}.layout())" for at in self._strided)
        for at in self._fixed:
            value = f"values.arg{at}" if "int" in self._types[at] else f"double(values.arg{at})"
            operands.append(self._operand(at, value))
        return f"Problem{braced(operands)}"

    def _operand(self, at: int, value: str) -> str:
        return f"Numbers{{{_FLAG_GAP if self._types[at] == 'bool' else 1}.0L * {value}}}"

    def _entry(self, tuned: Tuned, code: LaunchCode, functions: dict[str, str]) -> str:
        leaves = tuned.leaves
        lists = [leaves[at].shape or () for at in self._arrays]
        lists += (leaves[at].layout for at in self._strided)
        operands = [f"Numbers{braced(each)}" for each in lists]
        operands += (
            self._operand(at, number(leaves[at].value, self._types[at])) for at in self._fixed
        )
        arrays = (leaves[at] for at in self._arrays)
        bounds = (tuned.bounds(x) if _is_written(self._kernel, x) else "{}" for x in arrays)
        fields = [
            card(tuned.device),
            f"Problem{braced(operands)}",
            f"Standing::{tuned.standing}",
            not tuned.comparison.is_verified_only,
            "device" in self._kernel.roles.planned,
            *(
                x.source(code, functions) if x else "std::nullopt"
                for x in (tuned.winner, tuned.first)
            ),
            braced(f"Bounds{each}" for each in bounds),
        ]
        return f"Entry<Values>{braced(fields)}"


def _parameter_type(kernel: Declaration, tuned: Tuned, leaf: Leaf) -> str:
    if not leaf.is_array:
        return tuned.types.get(leaf.name, "std::nullptr_t")
    element = "void" if leaf.struct_bytes else host_type(numpy_dtype(str(leaf.dtype)))
    return f"::{namespace()}::Array<{'' if _is_written(kernel, leaf) else 'const '}{element}>"


def _role(kernel: Declaration, leaf: Leaf) -> str:
    roles = kernel.roles
    lists = {"update": roles.updates, "output": roles.outputs, "constant": roles.constants}
    return next((role for role, names in lists.items() if _is_in(names, leaf)), "input")


def _is_written(kernel: Declaration, leaf: Leaf) -> bool:
    return _role(kernel, leaf) in ("update", "output")


def _is_in(names: Sequence[str], leaf: Leaf) -> bool:
    return any(covers(name, leaf.name) for name in names)
