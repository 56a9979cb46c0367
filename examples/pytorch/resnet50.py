"""Records the problems in ResNet-50, tunes them, and compares outputs and speed with PyTorch."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import models
import torch

import autotune
from autotune.torch import accelerate


def milliseconds(model, x):
    """The median wall-clock time of a call, Python included."""
    times = []
    for _ in range(50 if x.is_cuda else 3):
        start = time.perf_counter()
        model(x).sum().item()  # waits for the GPU
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
parser.add_argument("--dtype", default="float32", choices=["float32", "float16", "bfloat16"])
parser.add_argument("--batch", type=int, default=1)
parser.add_argument("--trials", type=int, help="for each problem")
parser.add_argument("--small", action="store_true", help="one narrow block, to try on a CPU")
options = parser.parse_args()

torch.manual_seed(0)
model = models.resnet50(shrink=8, depths=[1]) if options.small else models.resnet50()
x = torch.randn(options.batch, 3, *[32 if options.small else 224] * 2)
model, x = (
    part.to(options.device, getattr(torch, options.dtype), memory_format=torch.channels_last)
    for part in (model.eval(), x)
)
fast = accelerate(model)

with torch.inference_mode(), tempfile.TemporaryDirectory() as folder:
    workload = Path(folder, "resnet50.toml")
    with autotune.record(workload):
        fast(x)
    untuned_ms = milliseconds(fast, x)

    choices = autotune.tune(catalog=workload, trials=options.trials, device=options.device)
    print(f"Tuned {len(choices)} problems")

    expected = model(x)
    error = (fast(x) - expected).abs().max() / expected.abs().max()
    print(f"Largest difference, relative to the largest output: {error:.1e}")
    print(f"PyTorch  {milliseconds(model, x):8.2f} ms")
    print(f"Untuned  {untuned_ms:8.2f} ms")
    print(f"Tuned    {milliseconds(fast, x):8.2f} ms")
