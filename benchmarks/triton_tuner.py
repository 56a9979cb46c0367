"""`autotune.triton.autotune` beside `triton.autotune`, each in a new process with empty caches.

python benchmarks/triton_tuner.py product layer_norm attention   # wall time and winners
python benchmarks/triton_tuner.py large_product --seconds 30     # against a sweep of all configs
python benchmarks/triton_tuner.py --host-time                    # the warm call
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
import triton
import triton.language as tl
import triton.testing
from triton_kernels import WORKLOADS

FINALISTS_SECONDS = 1.5
ROUNDS = 7
CALLS = 2_000


def decorator(tuner):
    if tuner == "triton":
        return triton.autotune
    import autotune.triton

    return autotune.triton.autotune


def first_call(name, tuner, seconds):
    """The wall time counts all that the tuner adds to a program, its imports too."""
    workload, budget = WORKLOADS[name], {"time": seconds - FINALISTS_SECONDS} if seconds else {}
    grid, args, output, truth = workload.data()
    torch.cuda.synchronize()
    start = time.perf_counter()
    kernel = decorator(tuner)(workload.configs, workload.key, **budget)(workload.kernel)
    kernel[grid](*args)
    torch.cuda.synchronize()
    wall = time.perf_counter() - start
    torch.testing.assert_close(output, truth(), rtol=2e-2, atol=2e-2 * output.float().std().item())
    timed = Counter(times[0] < float("inf") for times in kernel.configs_timings.values())
    winner = workload.configs.index(kernel.best_config)
    return {"wall": wall, "winner": winner, "tried": timed.total(), "timed": timed[True]}


def in_new_process(name, tuner, folder, seconds=0.0, results="results"):
    caches = {"TRITON_CACHE_DIR": folder / "triton", "AUTOTUNE_CACHE_DIR": folder / results}
    command = [sys.executable, __file__, name, f"--only={tuner}", f"--seconds={seconds}"]
    done = subprocess.run(command, env=os.environ | caches, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def compare(name, seconds):
    workload = WORKLOADS[name]
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "ours"), Path(scratch, "theirs")
        runs = {"autotune": in_new_process(name, "autotune", ours, seconds)}
        if seconds:
            runs["sweep"] = in_new_process(name, "autotune", ours, results="sweep")
        else:
            runs["triton"] = in_new_process(name, "triton", theirs)
    grid, args, *_ = workload.data()

    def microseconds(run):
        settings = workload.configs[run["winner"]].all_kwargs()
        launch = lambda: workload.kernel[grid](*args, **settings)  # noqa: E731
        return 1000 * triton.testing.do_bench(launch, 5, 30, return_mode="median")

    # The winners are timed in turn, by Triton's method.
    rounds = [[microseconds(run) for run in runs.values()] for _ in range(ROUNDS)]
    print(f"{name}, {len(workload.configs)} configs")
    for (label, run), times in zip(runs.items(), zip(*rounds, strict=True), strict=True):
        print(
            f"  {label:8} {run['wall']:5.1f} s, {run['tried']} tried, {run['timed']} timed, "
            f"{statistics.median(times):.2f} µs with {workload.configs[run['winner']]}"
        )


@triton.jit
def step_kernel(x, y, n, step, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n) + step, at < n)


def host_time():
    x, y = torch.randn(2, 4096, device="cuda")
    configs = [triton.Config({"BLOCK": block}) for block in (256, 1024)]
    kernels = {
        name: decorator(name)(configs, ["n"])(step_kernel) for name in ("autotune", "triton")
    }

    def grid(settings):
        return (4096 // settings["BLOCK"],)

    def microseconds(kernel, steps):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for step in steps:
            kernel[grid](x, y, 4096, step)
        return 1e6 * (time.perf_counter() - start) / CALLS

    for label, steps in {"equal calls": [3] * CALLS, "a changing integer": range(CALLS)}.items():
        rounds = [[microseconds(each, steps) for each in kernels.values()] for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"host time, {label}: {ours:.1f} µs, and {theirs:.1f} µs under Triton's tuner")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=0.0)
    parser.add_argument("--host-time", action="store_true")
    parser.add_argument("--only", choices=["autotune", "triton"], help="prints one run as JSON")
    options = parser.parse_args()
    if options.only:
        print(json.dumps(first_call(*options.workloads, options.only, options.seconds)))
        return
    print(f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores, Triton {triton.__version__}")
    for name in options.workloads:
        compare(name, options.seconds)
    if options.host_time:
        host_time()


if __name__ == "__main__":
    main()
