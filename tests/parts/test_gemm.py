"""A matmul plugin on <autotune/gemm/...>. Without sm_90 it is only compiled."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import autotune
from autotune import Config, Divisor, Launch, Plan, Signature, Source, Tensor, TensorMap, ctype
from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import build
from autotune.contract import CompileError
from autotune.measure.fixture import make_fixture
from tests.plugins.harness import H100, check

ROOT = Path(__file__).parents[2]
SOURCE = Source(Path(__file__).with_name("matmul.cu"))
MARGIN = 8  # the columns after the slice
STAGES = 3


@dataclass(frozen=True)
class Product:
    m: int = 700
    n: int = 152
    k: int = 328
    dtype: str = "float16"
    a_mn_major: bool = False
    b_mn_major: bool = False

    def tensors(self):
        wide = self.m, self.n + MARGIN
        outputs = {"before": Tensor(wide, "float32"), "y": Tensor(wide, self.dtype)}
        shapes = {
            "a": (self.k, self.m) if self.a_mn_major else (self.m, self.k),
            "b": (self.k, self.n) if self.b_mn_major else (self.n, self.k),
            "bias": (self.n,),
            "residual": wide,
            "gate": wide,
        }
        inputs = {name: Tensor(shape, self.dtype) for name, shape in shapes.items()}
        return Signature(inputs | outputs, outputs)


def reference(problem, **given):
    a, b, bias, residual, gate, before, y = (
        given[name].astype(np.float64) for name in problem.tensors().inputs
    )
    inside = np.s_[:, :-MARGIN]
    product = (a.T if problem.a_mn_major else a) @ (b if problem.b_mn_major else b.T)
    before[inside] = product + bias + residual[inside]
    y[inside] = np.maximum(before * gate, 0)[inside]
    return before, y


def small_integers(problem, rng):
    """Every sum is then exact, in TF32 too."""
    return {
        name: rng.integers(-2, 3, each.shape) for name, each in problem.tensors().inputs.items()
    }


def plan(problem, device, consumers, m64_tiles, tile_n, splits, cluster_m):
    tensors, tile_m = problem.tensors().inputs, 64 * consumers * m64_tiles
    itemsize, pitch = tensors["a"].itemsize, problem.n + MARGIN
    tile_k = 128 // itemsize

    def operand_map(name, is_mn_major, size, sharers):
        rows, columns = tensors[name].shape
        box = (tile_k, (tile_k if is_mn_major else size) // sharers, 1, 1)
        strides = (columns * itemsize,) * 3
        return TensorMap(name, problem.dtype, (columns, rows, 1, 1), strides, box, swizzle=128)

    y_shape, y_strides = (problem.n, problem.m, 1), (pitch * itemsize,) * 2
    rows, columns = -(-problem.m // (tile_m * cluster_m)), -(-problem.n // tile_n)
    tiles, group = rows * columns, 4
    divisors = (tiles, group * columns, group, rows % group or group)
    order = (*map(Divisor, divisors), rows // group, tiles)
    kernel = SOURCE.kernel(
        "matmul",
        DTYPE=ctype(problem.dtype),
        ACTIVATION="relu",
        CONSUMERS=consumers,
        M64_TILES=m64_tiles,
        TILE_N=tile_n,
        SPLITS=splits,
        CLUSTER_M=cluster_m,
        A_MN_MAJOR=problem.a_mn_major,
        B_MN_MAJOR=problem.b_mn_major,
    )
    sizes, one_matrix = (
        (problem.m, problem.n, -(-problem.k // tile_k)),
        (Divisor(1), (0, 0), (0, 0)),
    )
    args = (
        operand_map("a", problem.a_mn_major, tile_m, 1),
        operand_map("b", problem.b_mn_major, tile_n, cluster_m),
        TensorMap("y", problem.dtype, y_shape, y_strides, (tile_k, 16, 1), swizzle=128),
        (order, *sizes, *one_matrix, STAGES, tile_m, 0),
        *("bias", "residual", "gate", "before", "y", pitch),
    )
    after_stages = 4 * tile_m * tile_n if splits > 1 else 4 * consumers * 2 * 16 * 128
    shared_bytes = 1024 + STAGES * 128 * (tile_m + tile_n) + after_stages
    grid, threads = (tiles if splits > 1 else 2 * cluster_m, splits), 128 * consumers + 32
    return Plan([Launch(kernel, grid, threads, args, shared_bytes, cluster=(cluster_m, splits))])


SPACE = {
    "consumers": (2, 1),
    "m64_tiles": (1, 2),
    "tile_n": (128, 64),
    "splits": (1, 4),
    "cluster_m": (1, 2),
}
OP = autotune.Op(
    "outside_matmul",
    Product,
    Product.tensors,
    reference,
    {"wgmma": autotune.Algorithm(plan, SPACE)},
    inputs=small_integers,
)
CASES = {
    "plain": (Product(), {}),
    "tall_tile": (
        Product(m=696, dtype="bfloat16", a_mn_major=True),
        {"m64_tiles": 2, "tile_n": 64},
    ),
    "transposed": (Product(m=696, a_mn_major=True, b_mn_major=True), {}),
    "multicast": (Product(m=600), {"cluster_m": 2}),
    "multicast_of_rows": (Product(m=600, b_mn_major=True), {"cluster_m": 2, "tile_n": 64}),
    "split_k": (Product(m=70), {"consumers": 1, "splits": 4}),
    "tf32": (Product(dtype="float32"), {"tile_n": 64}),
}


@pytest.mark.parametrize("name", CASES)
def test_it_compiles_without_spills_and_takes_its_arguments(nvrtc, name):
    problem, params = CASES[name]
    (launch,) = OP.plan(problem, H100, Config("wgmma", **params)).launches
    binary, signature = build(nvrtc, launch.kernel), make_fixture(OP, problem, seed=0).signature
    block = ArgumentBlock(launch, binary.parameters, signature.tensors, {})
    assert (binary.spilled_bytes, block.writable) == (0, {"before", "y"})


@pytest.mark.parametrize("name", CASES)
def test_it_matches_the_reference(gpu, name):
    if gpu.device.capability != 90:
        pytest.skip("wgmma needs sm_90")
    problem, params = CASES[name]
    assert check(gpu, OP, problem, Config("wgmma", **params)).error < 0.003


@pytest.mark.parametrize("name", ["short", "int", "double", "char"])
def test_wgmma_refuses_a_type_that_it_has_no_instruction_for(nvrtc, name):
    source = Source.inline("""
        #include <autotune/wgmma.cuh>
        __global__ void product(autotune::MatrixDescriptor a, autotune::MatrixDescriptor b) {
          float acc[8] = {};
          autotune::wgmma<INPUT>(acc, a, b);
        }""")
    with pytest.raises(CompileError, match="wgmma takes float16, bfloat16 or float"):
        build(nvrtc, source.kernel("product", INPUT=name))


def test_no_plugin_issues_a_wgmma_of_its_own():
    sources = list((ROOT / "plugins").rglob("*.cu*"))
    calls = re.compile(r"\b(wgmma|warpgroup_(arrive|commit|wait))[<(]")
    assert sources
    assert [path.name for path in sources if calls.search(path.read_text())] == []
