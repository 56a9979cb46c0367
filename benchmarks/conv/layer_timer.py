"""Checks and times plans on one layer, with its data made on the GPU.

A NumPy reference would take minutes for these layers, so the `direct` algorithm stands in for it.
"""

import contextlib
import csv
import importlib
import math
from functools import cache

import numpy as np

from autotune import numpy_dtype
from autotune.backends import open_backend
from autotune.backends.program import Program
from autotune.contract import Rejected
from autotune.measure.buffers import RotatingBuffers, uploaded
from autotune.measure.compare import Comparer
from autotune.measure.timing import interleave
from autotune.plugins.conv import ops
from autotune.plugins.conv.algorithms.direct import plan as direct
from autotune.plugins.conv.common import patchify
from autotune.plugins.conv.common.geometry import geometry_of
from autotune.plugins.conv.transposed import Transposed

OPS = {op.problem: op for op in ops.ALL}
PASSES = {"forward": ops.FORWARD, "data": ops.DATA_GRADIENT, "weight": ops.WEIGHT_GRADIENT}

_NOISE_SIZE = 2**22 - 3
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


def as_kernels_see(problem):
    return patchify.merged(problem.gradient if isinstance(problem, Transposed) else problem)


def reference_plan(problem, device):
    for config in direct.ranked(as_kernels_see(problem), device):
        with contextlib.suppress(Rejected):
            return OPS[type(problem)].plan(problem, device, config)
    raise AssertionError("`direct` serves every problem")


@cache
def _noise(dtype, positive):
    values = np.random.default_rng(0).uniform(-1, 1, _NOISE_SIZE) * math.sqrt(3)
    return (np.abs(values) + 0.5 if positive else values).astype(numpy_dtype(dtype))


class LayerTimer:
    def __init__(self, device_name):
        self.backend = open_backend(device_name)
        self._comparer = Comparer(self.backend)
        self._noise = cache(lambda *kind: uploaded(self.backend, _noise(*kind)))

    def start(self, with_cudnn=False):
        """Make the context and the imports, which take too long to make others wait for them."""
        self.backend.synchronize()
        if with_cudnn:
            importlib.import_module("autotune.measure.peers").torch.empty(
                1, device=self.backend.name
            )

    def load(self, problem, reference):
        self._problem, self._buffers, self._inputs, self._captured = problem, None, None, None
        self._expected = None
        self.backend.free_bytes()  # This gives the last layer's memory back.
        self._signature = signature = problem.tensors()
        self._inputs = {
            name: self._random(tensor, name == "norm_var", 4096 * number)
            for number, (name, tensor) in enumerate(signature.inputs.items())
        }
        self._expected = self._output(self._program(reference), reference.plan)
        self._buffers = RotatingBuffers(self.backend, signature, self._inputs)
        self.backend.synchronize()

    def capture(self, candidate, guess_us):
        """Make a plan ready for `screen`. This takes the host's time, and leaves the GPU idle."""
        program = self._program(candidate)
        timer = self._buffers.timer(program, candidate.plan, guess_us, _SCREENING_US)
        self._captured = program, candidate.plan, timer

    def screen(self, check):
        """The time of the captured plan. If `check`, a wrong output raises an error."""
        program, plan, timer = self._captured
        if check:
            self._check(program, plan)
        return min(timer(2))

    def time(self, candidate, with_cudnn):
        """Our time, and cuDNN's if it is wanted, by the method of `autotune bench`."""
        self._check(program := self._program(candidate), candidate.plan)
        timers = [self._buffers.timer(program, candidate.plan)]
        if with_cudnn:
            from autotune.measure.peers import PeerBuffers

            peer = OPS[type(self._problem)].peers(self._problem)["PyTorch NHWC"]
            timers.append(PeerBuffers(self.backend, self._buffers).timer(peer))
        return [timing.time_us for timing in interleave(timers, _ROUNDS, _SAMPLES)]

    def _program(self, candidate):
        return Program(self.backend, candidate.plan, self._signature, candidate.binaries)

    def _check(self, program, plan):
        (tensor,) = self._signature.outputs.values()
        typical = math.sqrt(geometry_of(as_kernels_see(self._problem)).k)
        actual, dtypes = self._output(program, plan), (tensor.dtype, tensor.dtype)
        verdict = self._comparer.compare(actual, self._expected, dtypes, 2**-6, typical / 100)
        if verdict.bad:
            raise ValueError(f"{verdict.bad} elements are wrong, from {verdict.first_bad} on")

    def _output(self, program, plan):
        tensors = {**self._signature.outputs, **plan.workspace}
        written = {name: self.backend.allocate(x.nbytes) for name, x in tensors.items()}
        for memory in written.values():
            self.backend.fill(memory, 0xFF)
        addresses = {name: memory.address for name, memory in (self._inputs | written).items()}
        program.launch(addresses | self._signature.scalars, self.backend.stream)
        self.backend.synchronize()
        return next(iter(written.values()))

    def _random(self, tensor, positive, skipped_bytes):
        memory, noise = self.backend.allocate(tensor.nbytes), self._noise(tensor.dtype, positive)
        length = noise.nbytes - skipped_bytes
        for start in range(0, tensor.nbytes, length):
            nbytes = min(length, tensor.nbytes - start)
            self.backend.copy(memory.part(start, nbytes), noise.part(skipped_bytes, nbytes))
        return memory
