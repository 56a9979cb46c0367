"""ResNet-50 inference beside torch.compile, both replayed as CUDA graphs. Needs a GPU.

Both get channels-last weights and inputs. cuDNN benchmarks its algorithms, and Inductor freezes
the weights, so that it too folds the batch norms. `float32` turns TF32 off for both; `tf32` is
PyTorch's default for float32 convolutions.
"""

import argparse
import copy
import runpy
import statistics
import tempfile
from pathlib import Path

import torch
import torch._inductor.config

import autotune
from autotune.torch import accelerate

resnet50 = runpy.run_path(Path(__file__).parents[1] / "examples/pytorch/models.py")["resnet50"]

REPLAYS = 20
ROUNDS = 15


def captured(model, x):
    """A graph of one call, and the tensor that it writes."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            model(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        return graph, model(x)


def microseconds(graph):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    start.record()
    for _ in range(REPLAYS):
        graph.replay()
    end.record()
    end.synchronize()
    return 1000 * start.elapsed_time(end) / REPLAYS


def tune(model, x, trials):
    with tempfile.TemporaryDirectory() as folder:
        workload = Path(folder, "resnet50.toml")
        with autotune.record(workload):
            model(x)
        autotune.tune(catalog=workload, trials=trials, device=str(x.device))


@torch.no_grad()
def compare(precision, batch, options):
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = precision == "tf32"
    dtype = torch.float32 if precision == "tf32" else getattr(torch, precision)
    model, x = (
        part.to("cuda", dtype, memory_format=torch.channels_last)
        for part in (resnet50().eval(), torch.randn(batch, 3, 224, 224))
    )
    exact = copy.deepcopy(model).double()(x.double())

    torch.compiler.reset()
    rivals = {
        "torch.compile": torch.compile(copy.deepcopy(model), fullgraph=True),
        "autotune": accelerate(model),
    }
    if options.trials:
        tune(rivals["autotune"], x, options.trials)
    graphs, outputs = zip(*(captured(rival, x) for rival in rivals.values()), strict=True)

    # Taking turns exposes both to the same clocks.
    rounds = [[microseconds(graph) for graph in graphs] for _ in range(ROUNDS)]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print(f"{precision}, batch {batch}: {times[0] / times[1]:.2f}×")
    for name, time, output in zip(rivals, times, outputs, strict=True):
        error = (output - exact).abs().max() / exact.abs().max()
        print(f"  {name:14}{time:9.1f} µs, error against float64 {error:.1e}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    precisions = ["float32", "float16", "bfloat16", "tf32"]
    parser.add_argument("--dtype", nargs="+", choices=precisions, default=precisions[:2])
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--trials", type=int, default=40, help="for each problem; 0 tunes nothing")
    parser.add_argument("--freezing", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a GPU")
    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = options.freezing
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for precision in options.dtype:
        for batch in options.batch:
            compare(precision, batch, options)
