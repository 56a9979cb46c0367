"""Times likely configs on random products, and writes the trials that ../fit.py learns from."""

import argparse
import gzip
import json
import math
import random
from pathlib import Path

from autotune.backends import open_backend
from autotune.backends.program import Program
from autotune.measure.buffers import RotatingBuffers
from autotune.measure.fixture import device_inputs
from autotune.measure.operands import placed
from autotune.plugins.matmul.estimate import estimate_ns
from autotune.plugins.matmul.ops import MATMUL
from autotune.plugins.matmul.problems import LAYOUTS, Matmul
from autotune.runtime.compile_pool import CompilePool
from autotune.runtime.gpu_lock import gpu_lock
from autotune.store import problem_fields

_WIDTHS = (64, 96, 128, 192, 256, 384, 512, 768, 1024, 1280, 1536, 2048, 2304, 3072, 4096, 8192)
_DTYPES = ("float16",) * 13 + ("float32",) * 4 + ("tf32",) * 2 + ("float64",)
_EPILOGUES = (
    {},
    {"bias": True},
    {"bias": True, "residual": True},
    {"bias": True, "activation": "gelu"},
)
_MOST_BYTES = 200e6
_MOST_MULTIPLY_ADDS = {"float16": 50e9, "tf32": 20e9, "float32": 8e9, "float64": 1e9}
_BEST, _OTHERS = 10, 8  # configs for each problem: by their estimates, and at random
_REPLAY_US = 300.0
_AT_ONCE = 20  # problems


def random_problem(rng):
    def size(low, high, multiple=8):
        if rng.random() < 0.08:
            multiple = rng.choice((1, 2))
        return multiple * math.ceil(low * (high / low) ** rng.random() / multiple)

    def width():
        return rng.choice(_WIDTHS) if rng.random() < 0.7 else size(32, 8192)

    batch, layout, epilogue = 1, rng.choice(LAYOUTS), {}
    match rng.choices(
        ("linear", "few rows", "gradient", "any", "batch", "vector"), (6, 4, 3, 3, 4, 2)
    )[0]:
        case "linear":
            sizes, layout, epilogue = (
                [size(100, 1e5, 1), width(), width()],
                "nt",
                rng.choice(_EPILOGUES),
            )
        case "few rows":
            sizes, layout, epilogue = (
                [size(2, 256, 1), width(), width()],
                "nt",
                rng.choice(_EPILOGUES),
            )
        case "gradient":
            sizes, layout = [width(), width(), size(100, 1e5)], "tn"
        case "any":
            sizes = [size(16, 8192) for _ in "mnk"]
        case "batch":
            batch = size(2, 20_000, 1)
            sizes = [
                size(32, 1024) if rng.random() < 0.5 else size(3, 64, rng.choice((2, 8)))
                for _ in "mnk"
            ]
        case "vector":
            batch, sizes = rng.choice((1, 1, size(2, 500, 1))), [width(), width(), width()]
            sizes[rng.randrange(3)] = 1
    fields = dict(zip("mnk", sizes, strict=True), layout=layout, dtype=rng.choice(_DTYPES))
    return Matmul(batch=(batch,), **fields, **epilogue)


def random_jobs(device, seed, count):
    """Problems, each with the plans of the configs that are worth timing."""
    rng = random.Random(f"trials {seed}")
    while count:
        problem = random_problem(rng)
        signature = problem.tensors()
        if signature.bytes_read + signature.bytes_written > _MOST_BYTES:
            continue
        if problem.output.size * problem.k > _MOST_MULTIPLY_ADDS[problem.dtype]:
            continue
        ranked, count = MATMUL.default(problem, device), count - 1
        others = ranked[_BEST : 5 * _BEST]
        firsts = {config.algorithm: config for config in reversed(ranked[: 5 * _BEST])}.values()
        configs = [*ranked[:_BEST], *firsts, *rng.sample(others, min(_OTHERS, len(others)))]
        yield problem, {config: MATMUL.plan(problem, device, config) for config in configs}


def loaded(backend, problem):
    signature, inputs = problem.tensors(), device_inputs(MATMUL, problem, 0)
    memory = {name: placed(backend, x, inputs[name]) for name, x in signature.inputs.items()}
    return RotatingBuffers(backend, signature, memory)


def captured(backend, pool, problem, plan, buffers):
    binaries = [pool.submit(backend.compiler, kernel).result() for kernel in plan.kernels]
    program = Program(backend, plan, buffers.signature, binaries)
    return buffers.timer(
        program, plan, estimate_ns(problem, backend.device, plan) / 1000, _REPLAY_US
    )


def timed(backend, pool, jobs):
    """Capturing a graph takes longer than timing it, so that is done while others have the GPU."""
    for _, plans in jobs:
        for kernel in (kernel for plan in plans.values() for kernel in plan.kernels):
            pool.submit(backend.compiler, kernel)
    with gpu_lock(backend):
        buffers = [loaded(backend, problem) for problem, _ in jobs]
        backend.synchronize()
    timers = [
        {config: captured(backend, pool, problem, plan, each) for config, plan in plans.items()}
        for (problem, plans), each in zip(jobs, buffers, strict=True)
    ]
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
    parser.add_argument("--jobs", type=int, default=1, help="how many such runs share the cores")
    parser.add_argument("--device", default="cuda:0")
    options = parser.parse_args()
    backend = open_backend(options.device)
    backend.synchronize()  # Making the context takes seconds.
    jobs = list(random_jobs(backend.device, options.seed, options.problems))
    with CompilePool(timeout=120, jobs=options.jobs) as pool:
        for first in range(0, len(jobs), _AT_ONCE):
            some = jobs[first : first + _AT_ONCE]
            for (problem, _), trials in zip(some, timed(backend, pool, some), strict=True):
                with gzip.open(options.output, "at") as file:
                    print(json.dumps([MATMUL.name, problem_fields(problem), trials]), file=file)
            backend.free_bytes()  # This gives their memory back.
