"""Fits the corrections of a family's cost models to its trials, and writes them. Needs no GPU.

A first fit leaves out a fifth of the layers, and is judged on them. The last fit has them all.
"""

import argparse
import gzip
import importlib
import json
from collections import defaultdict
from pathlib import Path

import msgspec
import numpy as np
import torch

from autotune import Config, Device
from autotune.plugins.common.estimate import Correction
from autotune.registry import load_registry

H100 = Device("NVIDIA H100 80GB HBM3", "sm_90", 132, 90, 227 << 10, 50 << 20)

_SIZES = "batch", "size", "m"  # Problems that differ only in these are one layer.
_NETWORKS, _HIDDEN = 3, 16  # The mean of a few small networks strays less than one large one.
_STEPS = 600
_DECAY = 3e-4
_MANY_TRIALS = 20_000  # A kernel with more gets twice the units, and a tenth of the decay.
_NOISE = 0.2  # on the scaled features, so that a correction varies smoothly
_TEMPERATURE = 0.04  # of the soft choice among configs, in log time


def read_trials(path):
    """Each problem's op and fields, with the time in µs of each config that was tried."""
    ops = load_registry().ops
    with gzip.open(path, "rt") as file:
        for name, fields, trials in map(json.loads, file):
            yield ops[name], fields, {Config.from_dict(config): us for config, us in trials}


class Trials:
    """A table of log times, with a row for each problem and a column for each config tried."""

    def __init__(self, path, estimator):
        rows = list(read_trials(path))
        shape = len(rows), max(len(times) for _, _, times in rows)
        self.tried = torch.zeros(shape, dtype=torch.bool)
        self.measured, self.modelled = torch.zeros(shape), torch.zeros(shape)
        cells, features, layers = defaultdict(list), defaultdict(list), {}
        for row, (op, fields, times) in enumerate(rows):
            problem = msgspec.convert(fields, op.problem)
            for column, (config, time_us) in enumerate(times.items()):
                model = estimator.modelled(op.plan(problem, H100, config), H100)
                self.tried[row, column] = True
                self.measured[row, column] = np.log(1000 * time_us)
                self.modelled[row, column] = np.log(model.time_ns)
                cells[model.kernel].append((row, column))
                features[model.kernel].append(np.log1p(model.features))
        self.cells = {kernel: tuple(torch.tensor(each).T) for kernel, each in cells.items()}
        self.features = {k: torch.tensor(np.array(each)).float() for k, each in features.items()}
        unsized = [repr((op.name, fields | dict.fromkeys(_SIZES))) for op, fields, _ in rows]
        self.layer = torch.tensor([layers.setdefault(each, len(layers)) for each in unsized])
        self.regret = self.measured - self.masked(self.measured).amin(1, keepdim=True)

    def masked(self, times):
        return times.masked_fill(~self.tried, torch.inf)

    def corrected(self, networks):
        estimates = self.modelled.clone()
        for kernel, network in networks.items():
            estimates[self.cells[kernel]] += network(self.features[kernel])
        return estimates


class Network(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.low, self.high = features.aminmax(dim=0)
        self.mean, self.scale = features.mean(0), features.std(0).clamp(min=0.3)
        many = len(features) > _MANY_TRIALS
        units, self.decay = (2 * _HIDDEN, _DECAY / 10) if many else (_HIDDEN, _DECAY)
        self.hidden = torch.nn.Linear(len(self.mean), units)
        self.output = torch.nn.Linear(units, 1)

    def forward(self, features):
        inputs = (features.clamp(self.low, self.high) - self.mean) / self.scale
        if self.training:
            inputs = inputs + _NOISE * torch.randn_like(inputs)
        return self.output(self.hidden(inputs).tanh())[:, 0]


def loss_of(trials, estimates, rows):
    """Only the order of a problem's configs matters, and most of all among its fastest."""
    tried, regret = trials.tried[rows], trials.regret[rows]
    weights = tried / (1 + 4 * regret.clamp(min=0))
    weights = weights / weights.sum(1, keepdim=True)
    errors = (estimates - trials.measured)[rows]
    shared = (weights * errors).sum(1, keepdim=True)
    spread = (weights * ((errors - shared).square() + 0.03**2).sqrt()).sum(1)
    chosen = (-trials.masked(estimates)[rows] / _TEMPERATURE).softmax(1)
    return (spread + 0.1 * shared[:, 0].abs() + 0.3 * (chosen * regret).sum(1)).mean()


def fit(trials, rows):
    """A network for each kernel. They are fitted together, since their estimates are compared."""
    networks = torch.nn.ModuleDict()
    for kernel, features in trials.features.items():
        networks[kernel] = Network(features[rows[trials.cells[kernel][0]]])
    groups = [{"params": net.parameters(), "weight_decay": net.decay} for net in networks.values()]
    optimizer = torch.optim.Adam(groups)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=_STEPS)
    for _ in range(_STEPS):
        optimizer.zero_grad()
        loss_of(trials, trials.corrected(networks), rows).backward()
        optimizer.step()
        schedule.step()
    return networks.eval().requires_grad_(False)


def averaged(networks):
    """The mean of networks with one hidden layer is one such network, with all their units."""
    weights = torch.cat([each.hidden.weight / each.scale for each in networks])
    return Correction(
        networks[0].low,
        networks[0].high,
        weights,
        torch.cat([each.hidden.bias for each in networks]) - weights @ networks[0].mean,
        torch.cat([each.output.weight[0] for each in networks]) / len(networks),
        torch.cat([each.output.bias for each in networks]).mean(),
    )


def judge(name, trials, estimates, rows):
    regret = trials.regret.gather(1, trials.masked(estimates).argmin(1, keepdim=True))[rows]
    mean, most, worst = regret.mean().exp(), regret.quantile(0.95).exp(), regret.max().exp()
    print(f"{name}: {mean:.3f}x the best time, {most:.2f}x or less on 95%, {worst:.2f}x at worst")


def write(path, fits):
    rounded = np.vectorize(lambda value: float(f"{value:.4g}"))
    lines = []
    for kernel in sorted(fits[0]):
        arrays = averaged([each[kernel] for each in fits])._asdict()
        lists = {name: rounded(array.numpy()).tolist() for name, array in arrays.items()}
        lines.append(f'"{kernel}": {json.dumps(lists, separators=(",", ":"))}')
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=["conv", "matmul"])
    parser.add_argument("--trials", type=Path)
    parser.add_argument("--output", type=Path)
    options = parser.parse_args()
    torch.manual_seed(0)
    estimator = importlib.import_module(f"autotune.plugins.{options.family}.estimate").ESTIMATOR
    stored = Path(__file__).parent / options.family / "trials.jsonl.gz"
    trials = Trials(options.trials or stored, estimator)
    left_out = trials.layer % 5 == 0
    estimates = sum(trials.corrected(fit(trials, ~left_out)) for _ in range(_NETWORKS))
    print(f"The config chosen for {int(left_out.sum())} problems that were left out")
    judge("Uncorrected", trials, trials.modelled, left_out)
    judge("Corrected", trials, estimates, left_out)
    write(
        options.output or estimator.path,
        [fit(trials, torch.ones_like(left_out)) for _ in range(_NETWORKS)],
    )
