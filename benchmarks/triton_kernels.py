"""Three Triton kernels with their configs and data, for `triton_tuner.py`."""

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
import triton
import triton.language as tl


@triton.jit
def product(
    a,
    b,
    c,
    m,
    n,
    k,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    BAND: tl.constexpr,
):
    """Programs go down BAND tiles before they go across, so that they share the L2."""
    across = n // COLUMNS
    band, place = tl.program_id(0) // (BAND * across), tl.program_id(0) % (BAND * across)
    rows = (band * BAND + place % BAND) * ROWS + tl.arange(0, ROWS)
    columns = place // BAND * COLUMNS + tl.arange(0, COLUMNS)
    left = a + rows[:, None] * k + tl.arange(0, DEPTH)[None, :]
    right = b + tl.arange(0, DEPTH)[:, None] * n + columns[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for _ in range(k // DEPTH):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left += DEPTH
        right += DEPTH * n
    tl.store(c + rows[:, None] * n + columns[None, :], total.to(tl.float16))


@triton.jit
def layer_norm(x, weight, bias, y, width, ROWS: tl.constexpr, CHUNK: tl.constexpr):
    """Each program takes ROWS rows, in one pass for their moments and one to normalise."""
    starts = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * width
    sums, squares = tl.zeros((ROWS, CHUNK), tl.float32), tl.zeros((ROWS, CHUNK), tl.float32)
    for first in range(0, width, CHUNK):
        values = tl.load(x + starts + first + tl.arange(0, CHUNK)[None, :]).to(tl.float32)
        sums += values
        squares += values * values
    mean = tl.sum(sums, 1)[:, None] / width
    scale = tl.rsqrt(tl.sum(squares, 1)[:, None] / width - mean * mean + 1e-5)
    for first in range(0, width, CHUNK):
        at = first + tl.arange(0, CHUNK)[None, :]
        normal = (tl.load(x + starts + at).to(tl.float32) - mean) * scale
        tl.store(y + starts + at, normal * tl.load(weight + at) + tl.load(bias + at))


@triton.jit
def attention(q, k, v, out, length, HEAD: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr):
    """Each program takes QUERIES rows of one head, and keeps a running softmax over the keys."""
    head, features = tl.program_id(1) * length * HEAD, tl.arange(0, HEAD)[None, :]
    own = head + (tl.program_id(0) * QUERIES + tl.arange(0, QUERIES))[:, None] * HEAD + features
    queries = tl.load(q + own)
    peak, mass = tl.full((QUERIES,), -1e30, tl.float32), tl.zeros((QUERIES,), tl.float32)
    total = tl.zeros((QUERIES, HEAD), tl.float32)
    for first in range(0, length, KEYS):
        at = head + (first + tl.arange(0, KEYS))[:, None] * HEAD + features
        scores = tl.dot(queries, tl.trans(tl.load(k + at))) * (1.442695 / HEAD**0.5)
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        mass = mass * decay + tl.sum(weights, 1)
        total = tl.dot(weights.to(tl.float16), tl.load(v + at), total * decay[:, None])
        peak = higher
    tl.store(out + own, total / mass[:, None])


@dataclass
class Workload:
    kernel: triton.JITFunction
    key: list[str]
    configs: list[triton.Config]
    data: Callable[[], tuple]
    """Gives the grid, the arguments, the output, and a function that computes what it should be."""


def configs(where=lambda **_: True, **axes):
    points = (dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values()))
    return [
        triton.Config(point, num_warps=point.pop("warps"), num_stages=point.pop("stages", 3))
        for point in points
        if where(**point)
    ]


def noise(*shape):
    return torch.randn(shape, dtype=torch.float16, device="cuda")


def product_data(size=4096):
    a, b, c = (noise(size, size) for _ in range(3))
    grid = lambda tile: (size // tile["ROWS"] * (size // tile["COLUMNS"]),)  # noqa: E731
    return grid, (a, b, c, size, size, size), c, lambda: a @ b


def layer_norm_data(rows=4096, width=4096):
    x, y, weight, bias = noise(rows, width), noise(rows, width), noise(width), noise(width)
    truth = lambda: torch.nn.functional.layer_norm(x, (width,), weight, bias)  # noqa: E731
    return lambda tile: (rows // tile["ROWS"],), (x, weight, bias, y, width), y, truth


def attention_data(heads=32, length=2048, head=64):
    q, k, v, out = (noise(1, heads, length, head) for _ in range(4))
    truth = lambda: torch.nn.functional.scaled_dot_product_attention(q, k, v)  # noqa: E731
    return lambda tile: (length // tile["QUERIES"], heads), (q, k, v, out, length, head), out, truth


def fits_registers(ROWS, COLUMNS, warps, **_):
    return 256 <= ROWS * COLUMNS // warps <= 4096


SIDES = (64, 128, 256)
WORKLOADS = {
    "product": Workload(
        product,
        ["m", "n", "k"],
        configs(
            fits_registers,
            ROWS=SIDES,
            COLUMNS=SIDES,
            DEPTH=(32, 64),
            BAND=(8,),
            warps=(4, 8),
            stages=(2, 3, 4, 5),
        ),
        product_data,
    ),
    "layer_norm": Workload(
        layer_norm,
        ["width"],
        configs(
            lambda ROWS, CHUNK, warps: 32 <= ROWS * CHUNK // warps <= 1024,
            ROWS=(1, 2, 4, 8, 16),
            CHUNK=(64, 128, 256, 512, 1024, 2048, 4096),
            warps=(1, 2, 4, 8, 16),
        ),
        layer_norm_data,
    ),
    "attention": Workload(
        attention,
        ["length", "HEAD"],
        configs(
            lambda QUERIES, KEYS, warps, **_: 8 <= QUERIES // warps <= 16,
            QUERIES=(32, 64, 128),
            KEYS=(16, 32, 64, 128),
            warps=(2, 4, 8),
            stages=(1, 2, 3, 4, 5),
        ),
        attention_data,
    ),
    "large_product": Workload(
        product,
        ["m", "n", "k"],
        random.Random(0).sample(
            configs(
                fits_registers,
                ROWS=(32, *SIDES),
                COLUMNS=(32, *SIDES),
                DEPTH=(32, 64, 128),
                BAND=(1, 4, 8, 16),
                warps=(4, 8),
                stages=(2, 3, 4, 5),
            ),
            1000,
        ),
        product_data,
    ),
}
