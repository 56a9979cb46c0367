"""Reads layers, and checks and times plans on one of them with the evaluator's parts."""

import csv
import dataclasses
import importlib

from autotune.backends import open_backend
from autotune.measure.buffers import RotatingBuffers
from autotune.measure.checker import Checker
from autotune.measure.compare import Comparer
from autotune.measure.timing import interleave
from autotune.plugins.conv import ops

OPS = {op.problem: op for op in ops.ALL}
PASSES = {"forward": ops.FORWARD, "data": ops.DATA_GRADIENT, "weight": ops.WEIGHT_GRADIENT}

_SCREENING_US = 300.0
_ROUNDS, _SAMPLES = 2, 3


def read_layers(path, batch=None, dtype="bfloat16"):
    """The network, the pass and the problem, for each pass of each row.

    A size names all its axes, as in `48x48x48`. A window's numbers may, or one stands for all.
    """
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            network, op = row.pop("network"), row.pop("op")
            fields = {name: tuple(map(int, value.split("x"))) for name, value in row.items()}
            fields |= {"batch": batch or fields["batch"], "dtype": dtype}
            for name, each in (PASSES if op == "conv" else {"transposed": ops.TRANSPOSED}).items():
                yield network, name, each.problem(**fields)


def label(problem):
    def axes(values):
        return "x".join(map(str, values if len(set(values)) > 1 else values[:1]))

    groups = f" /{problem.groups}" * (problem.groups > 1)
    size = "x".join(map(str, (problem.batch, *problem.size)))
    window = f"k{axes(problem.kernel_size)} s{axes(problem.stride)}"
    dilation = f" d{axes(problem.dilation)}" * (max(problem.dilation) > 1)
    return f"{problem.in_channels}>{problem.out_channels}{groups} {size} {window}{dilation}"


def cudnn(problem):
    """PyTorch's convolution on channels-last tensors.

    Over one axis it would first copy them to channels-first, so it gets images of one row.
    """
    if len(problem.size) > 1:
        return OPS[type(problem)].peers(problem)["PyTorch NHWC"]
    one_row = {
        name: (0 if "padding" in name else 1, *value)
        for name, value in dataclasses.asdict(problem).items()
        if isinstance(value, tuple)
    }
    peer = cudnn(dataclasses.replace(problem, **one_row))
    return lambda **inputs: peer(**{name: x.unsqueeze(1) for name, x in inputs.items()})


class LayerTimer:
    """Unlike the evaluator's worker, it captures a graph before it takes its turn at the GPU."""

    def __init__(self, device_name):
        self.backend = open_backend(device_name)
        self._comparer = Comparer(self.backend)

    def start(self, with_cudnn=False):
        """Make the context and the imports, which take too long to make others wait for them."""
        self.backend.synchronize()
        if with_cudnn:
            torch = importlib.import_module("autotune.measure.peers").torch
            torch.empty(1, device=self.backend.name)

    def load(self, problem, fixture):
        self._problem, self._checker, self._buffers, self._captured = problem, None, None, None
        if fixture.signature.bytes_read > self.backend.device.l2_bytes:
            self.backend.free_bytes()  # This gives the last layer's memory back.
        self._checker = Checker(self.backend, self._comparer, fixture)
        self._buffers = RotatingBuffers(self.backend, fixture.signature, self._checker.inputs)
        self.backend.synchronize()

    def capture(self, candidate, guess_us):
        """Make a plan ready for `screen`. This takes the host's time, and leaves the GPU idle."""
        program = candidate.bind(self.backend, self._buffers.signature)
        timer = self._buffers.timer(program, candidate.plan, guess_us, _SCREENING_US)
        self._captured = program, candidate.plan, timer

    def screen(self, check):
        """The time of the captured plan. If `check`, a wrong output raises an error."""
        program, plan, timer = self._captured
        if check:
            self._checker.check(program, plan)
        return min(timer(2))

    def time(self, candidate, with_cudnn):
        """Our time, and cuDNN's if it is wanted, by the method of `autotune bench`."""
        program = candidate.bind(self.backend, self._buffers.signature)
        self._checker.check(program, candidate.plan)
        timers = [self._buffers.timer(program, candidate.plan)]
        if with_cudnn:
            from autotune.measure.peers import PeerBuffers

            timers.append(PeerBuffers(self.backend, self._buffers).timer(cudnn(self._problem)))
        return [timing.time_us for timing in interleave(timers, _ROUNDS, _SAMPLES)]
