"""Exported models, beside the back end and beside plain AOTInductor. Needs a GPU.

    python benchmarks/packages.py [NETWORK ...] [--batch N]

All three are untuned, in float16 and channels-last, with frozen weights and cuDNN in benchmark
mode. Each is timed as a CUDA graph, and as a call by the wall clock. The package's result comes
from a process that cannot import autotune.
"""

import argparse
import copy
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
import torch._inductor.config
from networks import DEVICE, ROUNDS, captured, device_microseconds, wall_microseconds
from zoo import moved, network

import autotune.torch

BATCHES = {"resnet50": 32, "vae_decoder": 2}
SERVER = """
import sys
sys.modules["autotune"] = None
import torch
model = torch._C._aoti.AOTIModelPackageLoader("ours.pt2", "model", False, 1, -1)
torch.save(model.run([torch.load("x.pt")])[0], "y.pt")
"""


def contenders(model, x, folder):
    ours, plain = folder / "ours.pt2", folder / "plain.pt2"
    autotune.torch.export(copy.deepcopy(model), x, ours)
    program = torch.export.export(copy.deepcopy(model), (x,))
    torch._inductor.aoti_compile_and_package(program, package_path=str(plain))
    load = partial(torch._inductor.aoti_load_package, run_single_threaded=True)
    return {
        "package": load(str(ours)),
        "back end": torch.compile(model, backend="autotune"),
        "AOTInductor": load(str(plain)),
    }


def medians(timer, steps):
    """Alternating exposes all to the same clocks."""
    rounds = [[timer(step) for step in steps.values()] for _ in range(ROUNDS)]
    return dict(zip(steps, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def compare(name, batch, folder):
    model, example = network(name)
    x = example(batch)
    model, x = (moved(part, x, DEVICE, torch.float16, True) for part in (model.eval(), x))
    steps = {label: partial(each, x) for label, each in contenders(model, x, folder).items()}
    results = {label: [step() for _ in range(3)][-1] for label, step in steps.items()}
    torch.save(x, folder / "x.pt")
    subprocess.run([sys.executable, "-c", SERVER], cwd=folder, check=True)
    served, expected = torch.load(folder / "y.pt"), results["back end"]
    differing = int((served != expected).sum())
    print(
        f"{name}, batch {batch}: {differing:,} of {served.numel():,} results are not the back end's"
    )

    graphs = medians(device_microseconds, {label: captured(x) for label, x in steps.items()})
    for how, times in {"graph": graphs, "call": medians(wall_microseconds, steps)}.items():
        ours, back_end, plain = times.values()
        listed = ", ".join(f"{label} {us:,.1f} µs" for label, us in times.items())
        ratios = f"{ours / back_end - 1:+.1%} on the back end, {plain / ours:.2f}× AOTInductor"
        print(f"  as a {how}: {listed}; {ratios}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(BATCHES))
    parser.add_argument("--batch", type=int, help="by default 32, and 2 for vae_decoder")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = torch._inductor.config.freezing = True
    torch.cuda.set_stream(torch.cuda.Stream(DEVICE))  # The default stream cannot be captured.
    for name in options.networks:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            compare(name, options.batch or BATCHES.get(name, 32), Path(folder))
