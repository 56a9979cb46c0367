"""The family's one op, which serves both `matmul` and `linear`."""

from functools import lru_cache

from autotune import Config, Device, Op, Tolerance, Work
from autotune.plugins.common.product import TOLERANCES
from autotune.plugins.matmul import heuristic, reference
from autotune.plugins.matmul.algorithms import direct, mma, outer, tiled, vector, wgmma_sm90
from autotune.plugins.matmul.peers import peers
from autotune.plugins.matmul.problems import Matmul
from autotune.plugins.matmul.samples import SAMPLES

# Each has `ALGORITHM`, with an estimate in nanoseconds, and `likely(problem, device)`.
_MODULES = {
    "direct": direct,
    "tiled": tiled,
    "outer": outer,
    "vector": vector,
    "mma": mma,
    "hopper": wgmma_sm90,
}


@lru_cache(maxsize=256)
def _defaults(problem: Matmul, device: Device) -> list[Config]:
    return heuristic.ranked(MATMUL, [each.likely for each in _MODULES.values()], problem, device)


def _work(problem: Matmul) -> Work:
    unit = "tf32x3" if problem.dtype == "float32" else problem.dtype
    return Work(2 * problem.output.size * problem.k, unit)


MATMUL: Op[Matmul] = Op(
    "matmul",
    Matmul,
    Matmul.tensors,
    reference.product,
    {name: each.ALGORITHM for name, each in _MODULES.items()},
    default=_defaults,
    inputs=reference.inputs,
    check=lambda problem: TOLERANCES.get(problem.dtype, Tolerance()),
    work=_work,
    samples=SAMPLES,
    peers=peers,
    device_reference=reference.on_device,
)
