"""Whether an untuned product is expected to beat cuBLAS and the steps that Inductor would add."""

from autotune import Config, Device
from autotune.plugins.matmul.ops import MATMUL
from autotune.plugins.matmul.problems import Matmul

# These are cuBLAS at its best on an H100, for which the algorithms' estimates are made too.
_FLOPS_PER_NS = {"float16": 7e5, "bfloat16": 7e5, "tf32": 3.5e5, "float32": 5e4, "float64": 5.5e4}
_BYTES_PER_NS = 2900
_LAUNCH_NS = 3500
_LARGE_NS = 20_000  # From here on, cuBLAS keeps the tensor cores full.


def doubt(problem: Matmul, device: Device, config: Config, *, saves_pass: bool) -> str | None:
    estimate = MATMUL.algorithms[config.algorithm].estimate
    ours = estimate and estimate(problem, device, MATMUL.plan(problem, device, config))
    if ours and ours < _time_to_beat(problem, saves_pass):
        return None
    return "no gain over cuBLAS is expected" + ", and there is nothing to fuse" * (not saves_pass)


def _time_to_beat(problem: Matmul, saves_pass: bool) -> float:
    tensors, output = problem.tensors(), problem.output
    arithmetic = 2 * output.size * problem.k / _FLOPS_PER_NS[problem.dtype]
    memory = (tensors.bytes_read + tensors.bytes_written) / _BYTES_PER_NS
    product = _LAUNCH_NS + max(arithmetic, memory)
    if saves_pass:
        return product + _LAUNCH_NS / 2 + 2 * output.nbytes / _BYTES_PER_NS
    # An estimate that beats full tensor cores is only its own error. In float32 cuBLAS uses none.
    is_at_peak = problem.dtype != "float32" and arithmetic > max(memory, _LARGE_NS)
    return 0 if is_at_peak else product
