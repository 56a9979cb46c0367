"""A kernel gets each argument exactly, in its own type and layout, or the launch is refused."""

import ctypes
import random
from dataclasses import dataclass

import numpy as np
import pytest

from autotune import AutotuneError, Launch, Plan, Signature, Source, Tensor, ctype, numpy_dtype
from autotune.backends import open_backend
from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import build
from autotune.backends.elf import Elf
from autotune.backends.program import Program

REALS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
VECTORS = {
    "char3": ("int8", "xyz"),
    "uchar4": ("uint8", "xyzw"),
    "short2": ("int16", "xy"),
    "int3": ("int32", "xyz"),
    "uint4": ("uint32", "xyzw"),
    "float2": ("float32", "xy"),
    "float4": ("float32", "xyzw"),
    "double2": ("float64", "xy"),
}
OUT = Signature({}, {"out": Tensor((4096,), "uint8")})
PRELUDE = """
#include <autotune/numeric.cuh>
template <class T>
__device__ void put(unsigned long long* place, T value) { memcpy(place, &value, sizeof(T)); }
"""


def echo(backend, source, args, scalars=None, **values):
    """The 8-byte words that the kernel `k` writes through its first parameter, and that address."""
    plan = Plan([Launch(source.kernel("k"), 1, 1, ("out", *args))])
    program = Program(backend, plan, Signature({}, OUT.outputs, scalars or {}))
    out = backend.allocate(OUT.bytes_written)
    backend.fill(out, 0)
    program.launch({"out": out.address, **values}, backend.stream)
    return backend.download(out, np.dtype(np.uint64)), out.address


@dataclass
class Leaf:
    path: str
    dtype: str
    value: object

    def word(self, address):
        if self.dtype == "pointer":
            return address if self.value else 0
        return int.from_bytes(np.array(self.value, numpy_dtype(self.dtype)).tobytes(), "little")


class RandomSignature:
    """Parameters of every kind, and for each number a value that its type holds exactly."""

    def __init__(self, seed):
        self.rng, self.structs, self.leaves = random.Random(seed), [], []
        self.scalars, self.values = {}, {}
        self.types = [self.type(depth=3) for _ in range(8)]
        self.args = [self.argument(kind, f"p{at}") for at, kind in enumerate(self.types)]

    def type(self, depth):
        """A C++ name, and either a dtype or the members by their accessors."""
        roll = self.rng.random()
        if depth and roll < 0.2 * depth:
            lines, members = [], {}
            for name in "abcd"[: self.rng.randint(1, 4)]:
                member, length = self.type(depth - 1), self.rng.choice([0, 0, 0, 2])
                aligned = self.rng.choice(["", "", "", "", "alignas(16) "])
                lines.append(f"{aligned}{member[0]} {name}{f'[{length}]' if length else ''};")
                array = None, {f"[{at}]": member for at in range(length)}
                members[f".{name}"] = array if length else member
            self.structs.append(f"struct S{len(self.structs)} {{ {' '.join(lines)} }};")
            return f"S{len(self.structs) - 1}", members
        if roll > 0.85:
            name, (dtype, lanes) = self.rng.choice(list(VECTORS.items()))
            return name, {f".{lane}": (None, dtype) for lane in lanes}
        dtype = self.rng.choice([*REALS, *INTEGERS, "bool", "pointer"])
        return "const float*" if dtype == "pointer" else ctype(dtype), dtype

    def argument(self, kind, path):
        _, inner = kind
        if isinstance(inner, dict):
            return tuple(self.argument(member, path + name) for name, member in inner.items())
        value = self.value(inner)
        self.leaves.append(Leaf(path, inner, value))
        if inner == "pointer" or self.rng.random() < 0.6:
            return value
        name = f"scalar{len(self.scalars)}"  # The type that a signature declares does not matter.
        self.scalars[name], self.values[name] = self.rng.choice([np.int8(1), np.float64(1)]), value
        return name

    def value(self, dtype):
        choice = self.rng.choice
        if dtype in ("pointer", "bool"):
            return choice(["out", None] if dtype == "pointer" else [True, False, np.True_, 1])
        if dtype in REALS:
            exact = numpy_dtype(dtype).type(self.rng.uniform(-1000, 1000))
            return choice([exact, float(exact), np.float64(exact), self.rng.randint(-99, 99)])
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        small = self.rng.randint(0, 127)
        return choice([least, most, self.rng.randint(least, most), float(small), np.int64(small)])

    def source(self, extra=""):
        parameters = "".join(f", {name} p{at}" for at, (name, _) in enumerate(self.types))
        body = "".join(f"put(out + {at}, {leaf.path});\n" for at, leaf in enumerate(self.leaves))
        linkage = 'extern "C" ' * (len(self.leaves) % 2)
        kernel = f"{linkage}__global__ void k(unsigned long long* out{parameters}) {{\n{body}}}"
        return Source.inline("\n".join([PRELUDE, *self.structs, kernel, extra]))


@pytest.mark.parametrize("seed", range(6))
def test_random_signatures_echo_every_value_and_refuse_what_does_not_fit(backend, seed):
    case = RandomSignature(seed)
    source = case.source()
    words, address = echo(backend, source, case.args, case.scalars, **case.values)
    got = {leaf.path: int(word) for leaf, word in zip(case.leaves, words, strict=False)}
    assert got == {leaf.path: leaf.word(address) for leaf in case.leaves}

    name = case.rng.choice(list(case.values))
    for bad in (None, "1", 1j, 10**400):
        with pytest.raises(ValueError, match=f"{name} must fit the kernel's"):
            echo(backend, source, case.args, case.scalars, **case.values | {name: bad})


@pytest.mark.parametrize("seed", range(6))
def test_each_value_lies_where_nvrtc_has_that_member(nvrtc, seed):
    """This needs no GPU: the cubin holds the compiler's own `offsetof` for each member."""
    case = RandomSignature(seed)
    members = "".join(f"{name} p{at}; " for at, (name, _) in enumerate(case.types))
    offsets = "".join(
        f"__INTADDR__(&((All*)0)->{leaf.path}) - __INTADDR__(&((All*)0)->{leaf.path[:2]}), "
        for leaf in case.leaves
    )
    extra = f"struct All {{ {members}}}; __device__ size_t offsets[] = {{{offsets}1}};"
    kernel = case.source(extra).kernel("k")
    binary = build(nvrtc, kernel)
    launch = Launch(kernel, 1, 1, ("out", *case.args))
    block = ArgumentBlock(launch, binary.parameters, OUT.outputs, case.scalars)
    for _, slot in block.slots:
        slot[0] = 0xABCDEF
    for name, _, place, store in block.scalars:
        store(place, 0, case.values[name])
    _, *starts = (ctypes.c_void_p * len(launch.args)).from_address(block.address)
    offsets = np.frombuffer(Elf(binary.image).contents("offsets"), np.uint64).tolist()
    for leaf, offset in zip(case.leaves, offsets[:-1], strict=True):
        size = 8 if leaf.dtype == "pointer" else numpy_dtype(leaf.dtype).itemsize
        written = ctypes.string_at(starts[int(leaf.path[1])] + offset, size)
        assert int.from_bytes(written, "little") == leaf.word(0xABCDEF), leaf.path


ORDINARY = Source.inline(
    PRELUDE
    + """
#include <cuda_fp16.h>
enum class Mode : unsigned char { off, on };
struct Pair { int count; float2 by; };
union Word { unsigned bits; float real; };
extern "C" __global__ void k(unsigned long long* out, float a, int n, unsigned long long key,
                             const float* __restrict__ x, Pair pair, Mode mode, __half h,
                             double2 z, Word word) {
  put(out, a), put(out + 1, n), put(out + 2, key), put(out + 3, x), put(out + 4, pair.by.y);
  put(out + 5, mode), put(out + 6, h), put(out + 7, z.y), put(out + 8, word);
}"""
)
GOOD = {
    "a": 3,
    "n": -2.0,
    "key": 2**64 - 1,
    "x": None,
    "pair": (1, (2, 5)),
    "mode": 1,
    "h": 0.5,
    "z": 1 + 4j,
    "word": np.uint32(7),
}


def test_numbers_take_the_kernel_s_types(backend):
    words, _ = echo(backend, ORDINARY, GOOD.values())
    dtypes = ["f4", "i4", "u8", "u8", "f4", "u1", "f2", "f8", "u4"]
    got = [words[at : at + 1].view(dtype)[0] for at, dtype in enumerate(dtypes)]
    assert got == [3, -2, 2**64 - 1, 0, 5, 1, 0.5, 4, 7]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("a", 1e39, "must fit the kernel's float32"),
        ("a", "out", "is a pointer"),
        ("a", "misspelt", "which is not in"),
        ("n", 2.7, "must fit the kernel's int32"),
        ("n", np.int64(2**32 + 5), "must fit the kernel's int32"),
        ("key", -1, "must fit the kernel's uint64"),
        ("x", 0.5, "is a number"),
        ("pair", (1, 2), "it takes int32, float32, float32"),
        ("pair", (1, 2, 3, 4, 5), "it takes int32, float32, float32"),
        ("mode", 256, "must fit the kernel's uint8"),
        ("h", 70_000, "must fit the kernel's float16"),
        ("word", np.uint64(1), "it takes 4 bytes"),
    ],
)
def test_a_refusal_says_which_argument_and_why(backend, name, value, message):
    position = list(GOOD).index(name) + 2
    with pytest.raises(AutotuneError, match=f"argument {position} of k: .*{message}"):
        echo(backend, ORDINARY, (GOOD | {name: value}).values())


def test_the_number_of_arguments_is_checked(backend):
    with pytest.raises(AutotuneError, match="k takes 10 arguments, but the plan passes 2"):
        echo(backend, ORDINARY, [1.0])


def test_both_compilers_describe_the_parameters_alike(nvrtc):
    on_gpu, on_cpu = (build(c, ORDINARY.kernel("k")) for c in (nvrtc, open_backend("cpu").compiler))
    assert on_gpu.parameters == on_cpu.parameters
    assert [len(each.members) for each in on_gpu.parameters] == [1, 1, 1, 1, 1, 3, 1, 1, 2, 0]
