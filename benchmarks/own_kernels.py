"""`TunableKernel` beside Kernel Tuner and `cupy.RawKernel`, on examples/kernels. Needs a GPU.

    python benchmarks/own_kernels.py [--seconds 60] [--at-once] [saxpy] [stencil] ...

Both tuners start with empty caches and check every candidate. All the winners are then timed again
side by side, by autotune's method. Kernel Tuner must be installed.
"""

import argparse
import contextlib
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import filelock
import numpy as np

EXAMPLES = Path(__file__).parent.parent / "examples" / "kernels"
STRATEGIES = ["genetic_algorithm", "pso", "greedy_ils", "simulated_annealing"]

# Each example's constraints and grid, as Kernel Tuner takes them.
THEIR_TERMS = {
    "stencil": {
        "problem_size": (4096, 4096),
        "grid_div_x": ["BLOCK_X", "TILE_X"],
        "grid_div_y": ["BLOCK_Y", "TILE_Y"],
        "restrictions": [
            "BLOCK_X * BLOCK_Y <= 1024",
            "BLOCK_X * BLOCK_Y * MIN_BLOCKS <= 2048",
            "TILE_X * TILE_Y <= 32",
            "TILE_X > 1 or ADJACENT == 0",
            "SHARED == 1 or PAD == 0",
            "SHARED == 0 or (BLOCK_X * TILE_X + 7) * (BLOCK_Y * TILE_Y + 6) * 4 <= 49152",
        ],
        "atol": 6e-4,
    },
    "matmul": {
        "problem_size": (2048, 2048),
        "grid_div_x": ["BLOCK_X", "THREAD_N"],
        "grid_div_y": ["BLOCK_Y", "THREAD_M"],
        "restrictions": [
            "THREAD_N % VECTOR == 0",
            "THREAD_M * THREAD_N <= 128",
            "BLOCK_X * BLOCK_Y * MIN_BLOCKS <= 1024",
            "(BLOCK_Y * THREAD_M + PAD + BLOCK_X * THREAD_N) * TILE_K * 4 <= 49152",
        ],
        "atol": 2.3e-3,
    },
    "histogram": {"grid_div_x": [], "atol": 0},
}

SAXPY = """
import cupy, autotune
SOURCE = '''extern "C" __global__ void saxpy(float a, float* x, float* y, float* z, int n) {
  int i = blockIdx.x * blockDim.x * ITEMS + threadIdx.x;
  for (int item = 0; item < ITEMS; ++item, i += blockDim.x) if (i < n) z[i] = a * x[i] + y[i];
}'''
saxpy = autotune.TunableKernel(
    SOURCE, "saxpy", args=("a", "x", "y", "z", "n"), outputs=("z",),
    space={"THREADS": [128, 256, 512], "ITEMS": [1, 2, 4]},
    block=lambda THREADS: THREADS, grid=lambda n, THREADS, ITEMS: -(-n // (THREADS * ITEMS)),
)
"""
FIRST_RESULT = """
x = cupy.asarray(__import__("numpy").arange(2**22, dtype="float32"))
saxpy.tune(2.0, x, x, cupy.empty_like(x), x.size, expected={"z": 3 * x.get()})
"""


def saxpy():
    import cupy
    from host_time import ROUNDS, microseconds

    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", SAXPY + FIRST_RESULT], check=True)
    print(f"saxpy: a first result in {time.perf_counter() - start:.1f} s, from Python's start")
    exec(SAXPY, names := {})
    ours, (x, y, z) = names["saxpy"], cupy.ones((3, 1024), "float32")
    raw = cupy.RawKernel(names["SOURCE"], "saxpy", ("-DITEMS=1",))
    a, n = np.float32(2), np.int32(1024)
    calls = lambda: ours(2.0, x, y, z, 1024), lambda: raw((8,), (128,), (a, x, y, z, n))
    times = np.median([list(map(microseconds, calls)) for _ in range(ROUNDS)], axis=0)
    print("saxpy: a warm call takes {:.1f} µs, and RawKernel's {:.1f} µs".format(*times))


def load(name):
    example = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    return example[name], *example["problem"]()


def tune_ours(name, seconds):
    kernel, args, keywords = load(name)
    start = time.perf_counter()
    result = kernel.tune(*args, **keywords, time=seconds, device="cuda")
    checked = sum(trial["outcome"] in ("passed", "wrong") for trial in result.trials)
    return result.config.params, checked, time.perf_counter() - start


def tune_theirs(name, strategy, seconds, folder):
    import cupy
    import kernel_tuner
    from kernel_tuner.backends.cupy import CupyFunctions
    from kernel_tuner.core import DeviceInterface

    os.environ["CUPY_CACHE_DIR"] = f"{folder}/{name}-{strategy}"
    lock, waits = filelock.FileLock(f"{folder}/gpu.lock"), []

    def exclusive(method):
        """Searches that run at once never overlap on the GPU, and a wait is not charged."""

        def locked(*args, **keywords):
            asked = time.perf_counter()
            with lock.acquire(poll_interval=0.001):
                waits.append(time.perf_counter() - asked)
                try:
                    return method(*args, **keywords)
                finally:
                    cupy.cuda.Device().synchronize()

        return locked

    DeviceInterface.benchmark = exclusive(DeviceInterface.benchmark)
    CupyFunctions.run_kernel = exclusive(CupyFunctions.run_kernel)
    kernel, args, keywords = load(name)
    declared, expected = kernel._kernel, keywords.pop("expected")
    answer = [
        expected[each].astype(arg.dtype) if each in expected else None
        for each, arg in zip(declared.args, args, strict=True)
    ]
    multiprocessors = cupy.cuda.Device().attributes["MultiProcessorCount"]
    start = time.perf_counter()
    results, _ = kernel_tuner.tune_kernel(
        name,
        (EXAMPLES / f"{name}.cu").read_text(),
        arguments=[np.int32(arg) if isinstance(arg, int) else arg for arg in args],
        tune_params={tunable: list(values) for tunable, values in declared.space.items()},
        block_size_names=[each for each in ("BLOCK_X", "BLOCK_Y") if each in declared.space],
        cmem_args=keywords or None,
        answer=answer,
        lang="cupy",
        compiler_options=["--std=c++17"],
        strategy=strategy,
        strategy_options={"time_limit": seconds, "max_fevals": 10**6},
        quiet=True,
        **{"problem_size": lambda p: multiprocessors * p["BLOCKS"]} | THEIR_TERMS[name],
    )
    timed = {
        tuple((tunable, result[tunable]) for tunable in declared.space): result["time"]
        for result in results
        if isinstance(result.get("time"), float)
    }
    return dict(min(timed, key=timed.get)), len(timed), time.perf_counter() - start - sum(waits)


def times_side_by_side(name, configs):
    from autotune.backends import open_backend
    from autotune.catalogue import Case
    from autotune.kernels.arguments import Arguments
    from autotune.kernels.check import Check
    from autotune.measure.evaluator import Evaluator

    kernel, args, keywords = load(name)
    backend, expected = open_backend("cuda:0"), keywords.pop("expected")
    arguments = Arguments(kernel._kernel.roles, kernel._kernel.arguments(args, keywords))
    check = Check(kernel._kernel, arguments, expected, *[None] * 3)
    op, _ = check.applied_to(kernel._op, backend.device)
    configs = [kernel._kernel.config("winner", config) for config in configs]
    plans = [op.plan(check.problem, backend.device, config) for config in configs]
    with Evaluator(backend, 60) as evaluator:
        evaluator.compile_ahead(plans)
        rough = evaluator.verify(Case(name, op, check.problem), configs[0], plans[0])
        timings = evaluator.time_side_by_side([(plan, rough.time_us) for plan in plans])
    return [timing.time_us for timing in timings]


def compare(names, seconds, at_once, folder):
    searches = [(name, strategy) for name in names for strategy in STRATEGIES]
    workers, spawn = len(searches) if at_once else 1, multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, spawn, max_tasks_per_child=1) as pool:
        jobs = {search: pool.submit(tune_theirs, *search, seconds, folder) for search in searches}
    for name in names:
        found = {"autotune": tune_ours(name, seconds)}
        for strategy in STRATEGIES:
            if error := jobs[name, strategy].exception():
                print(f"{name}: {strategy} failed: {error!r}")
            else:
                found[strategy] = jobs[name, strategy].result()
        times_us = times_side_by_side(name, [config for config, *_ in found.values()])
        for (tuner, (config, checked, spent)), us in zip(found.items(), times_us, strict=True):
            pace = f"{checked} checked in {spent:.1f} s, {1000 * spent / checked:.1f} ms each"
            print(f"{name}: {tuner}: {pace}; winner {us:.2f} µs {[*config.values()]}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=["saxpy", *THEIR_TERMS])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument(
        "--at-once", action="store_true", help="run Kernel Tuner's searches together, a core each"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ |= {"AUTOTUNE_CACHE_DIR": folder, "CUDA_CACHE_DISABLE": "1"}
        if "saxpy" in options.kernels:
            saxpy()
        if names := [name for name in options.kernels if name != "saxpy"]:
            compare(names, options.seconds, options.at_once, folder)
