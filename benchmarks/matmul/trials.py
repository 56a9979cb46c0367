"""Times likely configs on random products, and writes the trials that ../fit.py learns from."""

import argparse
import gzip
import json
import math
import random
from functools import partial
from pathlib import Path

from autotune import Noise, Tensor, numpy_dtype
from autotune.backends import open_backend
from autotune.backends.program import Program
from autotune.measure.operands import Drawn, placed
from autotune.measure.timing import operand_sets, steady_timer
from autotune.plugins.matmul.estimate import estimate_ns
from autotune.plugins.matmul.ops import MATMUL
from autotune.plugins.matmul.problems import LAYOUTS, Matmul
from autotune.runtime.compile_pool import CompilePool
from autotune.runtime.gpu_lock import gpu_lock
from autotune.store import problem_fields

_WIDTHS = (64, 96, 128, 192, 256, 384, 512, 768, 1024, 1280, 1536, 2048, 2304, 3072, 4096, 8192)
_DTYPES = ("float16",) * 13 + ("float32",) * 4 + ("tf32",) * 2 + ("float64",)
_EPILOGUES = {}, {"residual": True}, {"activation": "gelu"}  # Each follows a bias.
_KINDS = {"linear": 7, "few rows": 5, "weight gradient": 2, "any": 3, "batch": 5, "vector": 2}
_MOST_BYTES = 200e6
_MOST_MULTIPLY_ADDS = {"float16": 50e9, "tf32": 20e9, "float32": 8e9, "float64": 1e9}
# A problem tries its best configs by their estimates, two more, and some that need no compile.
_BEST, _MOST_COMPILED, _MOST_RANK = 5, 20, 40
_REPLAY_US = 300.0
_AT_ONCE = 100  # problems


def random_problem(rng):
    def size(low, high, multiple=8):
        if rng.random() < 0.05:
            multiple = rng.choice((1, 2))
        return multiple * math.ceil(low * (high / low) ** rng.random() / multiple)

    def width():
        return rng.choice(_WIDTHS) if rng.random() < 0.7 else size(32, 8192)

    batch, layout, epilogue = 1, rng.choice(LAYOUTS), {}
    match kind := rng.choices(list(_KINDS), _KINDS.values())[0]:
        case "linear" | "few rows":
            rows = size(100, 1e5, 1) if kind == "linear" else size(2, 256, 1)
            sizes, layout = [rows, width(), width()], "nt"
            epilogue = {"bias": True, **rng.choice(_EPILOGUES)}
        case "weight gradient":
            sizes, layout = [width(), width(), size(100, 1e5)], "tn"
        case "any":
            sizes = [size(16, 8192) for _ in "mnk"]
        case "batch":
            batch = size(2, 20_000, 1)
            sizes = [
                size(32, 1024) if rng.random() < 0.6 else size(3, 64, rng.choice((2, 8, 8)))
                for _ in "mnk"
            ]
        case "vector":
            batch, sizes = rng.choice((1, 1, size(2, 500, 1))), [width(), width(), width()]
            sizes[rng.choice((0, 0, 1, 1, 2))] = 1
    fields = dict(zip("mnk", sizes, strict=True), layout=layout, dtype=rng.choice(_DTYPES))
    return Matmul(batch=(batch,), **fields, **epilogue)


def random_jobs(device, seed, count):
    """Problems, each with the plans of the configs that are worth timing."""
    rng, kernels = random.Random(f"trials {seed}"), set()
    while count:
        problem = random_problem(rng)
        signature = problem.tensors()
        if signature.bytes_read + signature.bytes_written > _MOST_BYTES:
            continue
        if problem.output.size * problem.k > _MOST_MULTIPLY_ADDS[problem.dtype]:
            continue
        ranked, count = MATMUL.default(problem, device), count - 1
        plans = {config: MATMUL.plan(problem, device, config) for config in ranked[:_MOST_RANK]}
        firsts = {config.algorithm: config for config in reversed(plans)}.values()
        compiled = [config for config, plan in plans.items() if plan.kernels[0] in kernels]
        configs = [*ranked[:_BEST], *firsts, *rng.sample(ranked[:_MOST_RANK], min(2, len(plans)))]
        kernels.update(plans[config].kernels[0] for config in configs)
        yield problem, {config: plans[config] for config in (*configs, *compiled[:_MOST_COMPILED])}


class Arena:
    """Memory in which the operands of any problem rotate, as they do in the tuner.

    So a graph can be captured, which takes longer than timing it, while others have the GPU.
    """

    def __init__(self, backend, dtypes, most_bytes):
        self._backend, nbytes = backend, int(4 * backend.device.l2_bytes + most_bytes) + 2**20
        tensors = {
            dtype: Tensor((nbytes // numpy_dtype(dtype).itemsize,), dtype) for dtype in dtypes
        }
        self._output, self._workspace = backend.allocate(nbytes), backend.allocate(nbytes)
        self._inputs = {
            dtype: placed(backend, x, Drawn(Noise(), 0)) for dtype, x in tensors.items()
        }
        backend.synchronize()

    def timer(self, pool, problem, plan, replay_us=_REPLAY_US):
        backend, signature = self._backend, problem.tensors()
        binaries = [pool.submit(backend.compiler, kernel).result() for kernel in plan.kernels]
        program, first, pitch = Program(backend, plan, signature, binaries), {}, 0
        for name, tensor in signature.tensors.items():
            memory = self._output if name == "y" else self._inputs[tensor.dtype]
            first[name], pitch = (
                memory.address + pitch,
                pitch + tensor.nbytes + -tensor.nbytes % 512,
            )
        sets = operand_sets(backend.device, pitch)
        assert sum(tensor.nbytes for tensor in plan.workspace.values()) <= self._workspace.nbytes
        workspace = dict.fromkeys(plan.workspace, self._workspace.address)

        def call(index):
            addresses = {name: address + index % sets * pitch for name, address in first.items()}
            program.launch(addresses | workspace, backend.stream)

        guess_us = estimate_ns(problem, backend.device, plan) / 1000
        return steady_timer(partial(backend.timer, call), sets, guess_us, replay_us)


def timed(backend, timers):
    with gpu_lock(backend):
        return [
            [[config.as_dict(), round(min(timer(2)), 2)] for config, timer in each.items()]
            for each in timers
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    stored = Path(__file__).with_name("trials.jsonl.gz")
    parser.add_argument("--output", type=Path, default=stored, help="trials are appended to it")
    parser.add_argument("--problems", type=int, default=800)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda:0")
    options = parser.parse_args()
    backend = open_backend(options.device)
    backend.synchronize()  # Making the context takes seconds, which others need not wait for.
    with gpu_lock(backend):
        arena = Arena(backend, {"float16", "float32", "float64"}, _MOST_BYTES)
    jobs = list(random_jobs(backend.device, options.seed, options.problems))
    with CompilePool(timeout=120) as pool:
        for plan in (plan for _, plans in jobs for plan in plans.values()):
            for kernel in plan.kernels:
                pool.submit(backend.compiler, kernel)
        for first in range(0, len(jobs), _AT_ONCE):
            some = jobs[first : first + _AT_ONCE]
            timers = [
                {c: arena.timer(pool, problem, plan) for c, plan in plans.items()}
                for problem, plans in some
            ]
            with gzip.open(options.output, "at") as file:
                for (problem, _), trials in zip(some, timed(backend, timers), strict=True):
                    print(json.dumps([MATMUL.name, problem_fields(problem), trials]), file=file)
