"""ResNet-50 inference beside torch.compile, both replayed as CUDA graphs. Needs a GPU.

Both get channels-last weights and inputs. cuDNN benchmarks its algorithms, and Inductor freezes
the weights, so that it too folds the batch norms. `float32` turns TF32 off for both; `tf32` is
PyTorch's default for float32 convolutions.

Several rows can run at once, as separate processes: whatever is timed holds the GPU lock.
"""

import argparse
import contextlib
import copy
import runpy
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import torch
import torch._inductor.config
from torch.utils._python_dispatch import TorchDispatchMode

import autotune
from autotune.backends import open_backend
from autotune.dispatch import forget_choices
from autotune.runtime.gpu_lock import gpu_lock
from autotune.torch import accelerate

MODELS = Path(__file__).parents[1] / "examples/pytorch/models.py"
resnet50 = runpy.run_path(str(MODELS))["resnet50"]

DEVICE = "cuda:0"
REPLAYS = 20
ROUNDS = 15
LAYER_REPEATS = 10


def locked_gpu():
    return gpu_lock(open_backend(DEVICE))


def captured(call):
    """A graph of the call, and the result that it writes."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        return graph, call()


def microseconds(graph):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    start.record()
    for _ in range(REPLAYS):
        graph.replay()
    end.record()
    end.synchronize()
    return 1000 * start.elapsed_time(end) / REPLAYS


@contextlib.contextmanager
def tuning(model, x, options):
    """Tune the model's problems in another process, which yields the cores to the block."""
    with tempfile.TemporaryDirectory() as folder:
        workload = Path(folder, "resnet50.toml")
        with autotune.record(workload):
            model(x)
        command = ["nice", sys.executable, "-m", "autotune", "run", f"--catalog={workload}"]
        command += [f"--device={DEVICE}", f"--trials={options.trials}", f"--jobs={options.jobs}"]
        command += [f"--time={options.time}"] if options.time else []
        with subprocess.Popen(command, stdout=sys.stderr) as tuner:
            yield
    if tuner.returncode:
        print("Tuning failed for some problems, which run untuned")
    forget_choices()
    model(x)  # Compiling needs no lock.


def compiled(model, x):
    """`torch.compile(model)`, with the first call's search for kernels made under the lock."""
    torch.backends.cudnn.benchmark = False
    model(x[:1, :, :32, :32])  # Loading cuDNN needs no lock.
    torch.backends.cudnn.benchmark = True
    torch.compiler.reset()
    rival = torch.compile(model, fullgraph=True)
    with contextlib.ExitStack() as held:
        torch._dynamo.on_compile_start(lambda _: held.close())
        torch._dynamo.on_compile_end(lambda _: held.enter_context(locked_gpu()))
        rival(x).cpu()
        torch._dynamo.callback_handler.clear()
    return rival


class Steps(TorchDispatchMode):
    """Counts the operators that a model runs, views apart, and keeps one call of each kind."""

    def __init__(self):
        super().__init__()
        self.counts, self.calls = Counter(), {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        call = partial(op, *args, **kwargs or {})
        if not op.is_view:
            parts = ("x".join(map(str, a.shape)) if torch.is_tensor(a) else a for a in args)
            label = " ".join(str(part) for part in (op.name(), *parts) if part is not None)
            self.counts[label] += 1
            self.calls[label] = call
        return call()


def repeat(call):
    for _ in range(LAYER_REPEATS):
        call()


def print_layers(model, x):
    """Each step's time in a graph of its own, where its operands stay in the cache if they fit."""
    with Steps() as steps:
        model(x)
    total = 0
    for label, call in steps.calls.items():
        time = microseconds(captured(partial(repeat, call))[0]) / LAYER_REPEATS
        total += steps.counts[label] * time
        if label.startswith("autotune::"):
            choice = autotune.explain(call)
            label_and_config = f"{label}\n{'':19}{choice.origin}: {choice.config}"
        else:
            label_and_config = label
        print(f"  {steps.counts[label]:2} × {time:7.1f} µs  {label_and_config}")
    print(f"  All steps, each timed alone: {total:.1f} µs", flush=True)


@torch.no_grad()
def compare(precision, batch, options):
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = precision == "tf32"
    dtype = torch.float32 if precision == "tf32" else getattr(torch, precision)
    model, x = (
        part.to(DEVICE, dtype, memory_format=torch.channels_last)
        for part in (resnet50().eval(), torch.randn(batch, 3, 224, 224))
    )
    ours, theirs, exact = accelerate(model), copy.deepcopy(model), copy.deepcopy(model).double()
    ours(x)
    with tuning(ours, x, options) if options.trials else contextlib.nullcontext():
        rivals = {"torch.compile": compiled(theirs, x), "autotune": ours}

    with locked_gpu():
        graphs, outputs = zip(*(captured(partial(f, x)) for f in rivals.values()), strict=True)
        # Alternating exposes both to the same clocks.
        rounds = [[microseconds(graph) for graph in graphs] for _ in range(ROUNDS)]
        times = [statistics.median(column) for column in zip(*rounds, strict=True)]
        print(f"{precision}, batch {batch}: {times[0] / times[1]:.2f}×", flush=True)
        torch.backends.cudnn.benchmark = False
        expected = exact(x.double())
        for name, time, output in zip(rivals, times, outputs, strict=True):
            error = (output - expected).abs().max() / expected.abs().max()
            print(f"  {name:14}{time:9.1f} µs, error against float64 {error:.1e}", flush=True)
        if options.layers:
            print_layers(ours, x)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    precisions = ["float32", "float16", "bfloat16", "tf32"]
    parser.add_argument("--dtype", nargs="+", choices=precisions, default=precisions[:2])
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--trials", type=int, default=40, help="for each problem; 0 tunes nothing")
    parser.add_argument("--time", type=float, help="seconds of tuning for each row")
    parser.add_argument("--jobs", type=int, default=4, help="problems to tune at once")
    parser.add_argument("--layers", action="store_true", help="also time each of autotune's steps")
    parser.add_argument("--freezing", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a GPU")
    torch._inductor.config.freezing = options.freezing
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
    for precision in options.dtype:
        for batch in options.batch:
            compare(precision, batch, options)
