"""Whole networks, untuned, beside torch.compile, both replayed as CUDA graphs. Needs a GPU.

    python benchmarks/networks.py [--train] [NETWORK ...]

A network is `unet`, one of torchvision's, or `timm:NAME`. Weights and inputs are channels-last,
cuDNN benchmarks its algorithms, and for inference Inductor freezes the weights. Each row compiles
in a process of its own, with empty caches, and whatever uses the GPU holds its lock.
"""

import argparse
import contextlib
import copy
import itertools
import multiprocessing
import os
import runpy
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import torch._inductor.config

import autotune.torch
from autotune.backends import open_backend
from autotune.runtime.gpu_lock import gpu_lock

MODELS = Path(__file__).parents[1] / "examples/pytorch/models.py"
INFERENCE = ["resnet50", "resnext50_32x4d", "mobilenet_v3_large", "efficientnet_b0"]
INFERENCE += ["convnext_tiny", "densenet121", "unet"]
TRAINING = ["resnet50", "unet", "mobilenet_v3_large"]

DEVICE = "cuda:0"
REPLAYS, ROUNDS = 10, 9


def network(name):
    """Its norms have the statistics of noise. With the initial ones, some outputs would vanish."""
    torch.manual_seed(0)
    if name == "unet":
        model = runpy.run_path(str(MODELS))["UNet"]()
    elif name.startswith("timm:"):
        import timm

        model = timm.create_model(name.removeprefix("timm:"))
    else:
        import torchvision

        model = torchvision.models.get_model(name)
    with torch.no_grad():
        torch.optim.swa_utils.update_bn([torch.randn(8, 3, 224, 224)], model)
    return model


@contextlib.contextmanager
def locked_except_in_compiles():
    """Yields a list, which gains the seconds of each compile. Searches for kernels are locked."""
    seconds, held = [], contextlib.ExitStack()

    def is_compile(event):
        return event.callback_trigger.name in ("DYNAMO", "LAZY_BACKWARD")

    def release(event):
        if is_compile(event):
            held.close()
            seconds.append(-time.perf_counter())

    def take(event):
        if is_compile(event):
            seconds[-1] += time.perf_counter()
            held.enter_context(gpu_lock(open_backend(DEVICE)))

    torch._dynamo.on_compile_start(release)
    torch._dynamo.on_compile_end(take)
    with held:
        held.enter_context(gpu_lock(open_backend(DEVICE)))
        yield seconds
        torch.cuda.synchronize()
    torch._dynamo.callback_handler.clear()


def stepper(model, x, trains):
    def infer():
        with torch.no_grad():
            return model(x)

    def train():
        model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            y = model(x)
        y.backward(y.detach() / y.numel())
        return y.detach()

    return train if trains else infer


def captured(step):
    """A graph of the step, the result that it writes, and the step's peak of memory."""
    torch.cuda.reset_peak_memory_stats()
    before, graph = torch.cuda.memory_allocated(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        output = step()
    return graph, output, torch.cuda.max_memory_allocated() - before


def microseconds(graph):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    start.record()
    for _ in range(REPLAYS):
        graph.replay()
    end.record()
    end.synchronize()
    return 1000 * start.elapsed_time(end) / REPLAYS


def kernel_lines(graph):
    """Kernels that start before the one ahead has ended count that wait as their own time."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        graph.replay()
        torch.cuda.synchronize()
    events = sorted(profile.key_averages(), key=lambda event: -event.device_time_total)
    return [f"    {e.count:4} in {e.device_time_total:8.1f} µs  {e.key[:110]}" for e in events[:30]]


def compare(name, batch, options, folder):
    """Our speed over torch.compile's, and the lines to print."""
    cache = tempfile.mkdtemp(dir=folder)
    os.environ |= {"TORCHINDUCTOR_CACHE_DIR": cache, "AUTOTUNE_CACHE_DIR": f"{cache}/autotune"}
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    dtype = torch.float32 if options.train else getattr(torch, options.dtype)
    model, x = network(name).train(options.train), torch.randn(batch, 3, 224, 224)
    # Dynamo must see this too. As an option of `torch.compile` it would freeze nothing.
    torch._inductor.config.freezing = not options.train
    contenders = {
        "torch.compile": torch.compile,
        "autotune": lambda model: torch.compile(model, backend="autotune"),
    }
    if options.accelerate:
        contenders["accelerate"] = autotune.torch.accelerate

    torch.cuda.set_stream(torch.cuda.Stream(DEVICE))  # The default stream cannot be captured.
    on_gpu = {"device": DEVICE, "dtype": dtype, "memory_format": torch.channels_last}
    steps, compile_seconds = dict.fromkeys(contenders), {}
    with locked_except_in_compiles():  # Inductor's start-up is charged to neither compile.
        torch.compile(lambda x: x + 1)(torch.ones(2, device=DEVICE))
    for label in reversed(contenders):  # The peer comes last, so it gets any kernel in common free.
        with locked_except_in_compiles() as seconds:
            fast = contenders[label](copy.deepcopy(model).to(**on_gpu))
            steps[label] = stepper(fast, x.to(**on_gpu), options.train)
            for _ in range(2):
                steps[label]()
        compile_seconds[label] = sum(seconds)

    with gpu_lock(open_backend(DEVICE)):
        graphs, outputs, peaks = zip(*map(captured, steps.values()), strict=True)
        # Alternating exposes all to the same clocks.
        rounds = [[microseconds(graph) for graph in graphs] for _ in range(ROUNDS)]
        times = [statistics.median(column) for column in zip(*rounds, strict=True)]
        torch.backends.cudnn.benchmark = False
        expected = stepper(model.to(DEVICE), x.to(DEVICE), trains=False)()
        lines = [f"{name}, batch {batch}: {times[0] / times[1]:.2f}×"]
        for label, graph, output, peak, us in zip(
            steps, graphs, outputs, peaks, times, strict=True
        ):
            error = (output - expected).norm() / expected.norm()
            costs = f"{peak / 1e6:,.0f} MB, compiled in {compile_seconds[label]:.1f} s"
            lines.append(f"  {label:14}{us:9.1f} µs, error against float32 {error:.1e}, {costs}")
            lines += kernel_lines(graph) if options.kernels else []
    return times[0] / times[1], lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*")
    parser.add_argument("--train", action="store_true", help="both passes, in bfloat16 autocast")
    parser.add_argument("--batch", nargs="+", type=int, help="1 and 32, or 64 for training")
    parser.add_argument("--dtype", choices=["float16", "bfloat16", "float32"], default="float16")
    parser.add_argument("--accelerate", action="store_true", help="time `accelerate` too")
    parser.add_argument("--kernels", action="store_true", help="list the costliest kernels")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="rows compiled at once")
    options = parser.parse_args()
    names = options.networks or (TRAINING if options.train else INFERENCE)
    rows = list(itertools.product(names, options.batch or ([64] if options.train else [1, 32])))
    speeds, spawn = defaultdict(list), multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(options.jobs, spawn, max_tasks_per_child=1) as pool,
    ):
        jobs = {row: pool.submit(compare, *row, options, folder) for row in rows}
        for (name, batch), job in jobs.items():
            if error := job.exception():
                print(f"{name}, batch {batch}: failed: {error!r}", flush=True)
            else:
                speed, lines = job.result()
                speeds[batch].append(speed)
                print(*lines, sep="\n", flush=True)
    for batch, found in speeds.items():
        mean = statistics.geometric_mean(found)
        print(f"Batch {batch}, {len(found)} networks: {mean:.2f}×, and {min(found):.2f}× at worst")
