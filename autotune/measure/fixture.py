"""A problem's inputs, and what the reference makes of them."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from autotune.accuracy import Expected, HostArray, blind_spot, conformed
from autotune.accuracy.expected import parts
from autotune.contract import (
    DTYPES,
    FLOATS,
    AutotuneError,
    Config,
    Device,
    Noise,
    Op,
    Plan,
    Signature,
    Tensor,
    Tolerance,
    UsageError,
    numpy_dtype,
)
from autotune.contract.blame import blame
from autotune.contract.declarations import expect, require_signature
from autotune.contract.names import unknown_name
from autotune.measure.device_reference import reference_plan, true_outputs
from autotune.measure.operands import Drawn, Input
from autotune.measure.peaks import work_of
from autotune.measure.verifier import Verifier

_CHUNK = 1 << 20
_NOISE_THREADS = 8
_MOST_HOST_ELEMENTS, _MOST_HOST_OPERATIONS = 2**24, 2**34  # Either takes NumPy about a second.


@dataclass(frozen=True)
class Baseline:
    config: Config
    plan: Callable[[Device], Plan]


@dataclass(frozen=True, eq=False)
class Fixture:
    signature: Signature
    inputs: dict[str, HostArray]
    expected: dict[str, Expected]
    """It lacks the outputs that only `verifier` judges, and is empty until `baseline` has run."""
    tolerance: Tolerance
    baseline: Baseline | None = None
    verifier: Verifier | None = None
    warm: bool = False
    """Whether candidates are timed on one copy of the operands, which may stay in the L2."""
    drawn: dict[str, Drawn] = field(default_factory=dict)
    """The inputs that the device makes, which `inputs` lacks."""
    reference: Plan | None = None
    """What works out the outputs on the device, in place of `expected`."""

    def expect(self, answers: Mapping[str, Any]) -> None:
        """Take these outputs as the truth, unless they could not tell wrong from right."""
        outputs, inputs = self.signature.outputs, self.inputs
        expected = {
            name: Expected.of(name, answer, outputs[name], self.tolerance, inputs.get(name))
            for name, answer in answers.items()
            if answer is not None or not self.verifier
        }
        if why := blind_spot(inputs, expected, outputs):
            raise UsageError(f"{why}; tune on other data")
        self.expected.update(expected)

    @property
    def arrays_only(self) -> "Fixture":
        """Without the plugin's functions, which cannot be sent to another process."""
        return replace(self, baseline=None, verifier=None)


def make_inputs(op: Op[Any], problem: object, seed: int) -> dict[str, HostArray]:
    rng = np.random.default_rng(seed)
    tensors, wanted = op.tensors(problem).inputs, _wanted_inputs(op, problem, rng)
    return {name: _on_host(name, wanted[name], tensor, rng) for name, tensor in tensors.items()}


def device_inputs(op: Op[Any], problem: object, seed: int) -> dict[str, Input]:
    """Inputs for which no copy on the host is needed, so that the device can draw the noise."""
    rng = np.random.default_rng(seed)
    tensors, wanted = op.tensors(problem).inputs, _wanted_inputs(op, problem, rng)
    return {
        name: Drawn(wanted[name], int(rng.integers(2**63)))
        if isinstance(wanted[name], Noise) and tensor.dtype in FLOATS
        else _on_host(name, wanted[name], tensor, rng)
        for name, tensor in tensors.items()
    }


def tolerance_of(op: Op[Any], problem: object) -> Tolerance:
    tolerance = op.check(problem) if op.check else Tolerance()
    expect(isinstance(tolerance, Tolerance), f"check must return a Tolerance, not {tolerance!r}")
    return tolerance


def device_fixture(op: Op[Any], problem: object, seed: int, device: Device) -> Fixture:
    """A fixture whose noise and reference are left to the device."""
    signature, tolerance = op.tensors(problem), tolerance_of(op, problem)
    try:
        inputs = device_inputs(op, problem, seed)
        plan = reference_plan(op, problem, device, true_outputs(signature, tolerance))
    except Exception as error:
        raise AutotuneError(f"the reference raised {blame(error)}") from error
    drawn = {name: x for name, x in inputs.items() if isinstance(x, Drawn)}
    given = {name: x for name, x in inputs.items() if not isinstance(x, Drawn)}
    return Fixture(signature, given, {}, tolerance, drawn=drawn, reference=plan)


def make_fixture(op: Op[Any], problem: object, seed: int, device: Device | None = None) -> Fixture:
    """If `device` is a GPU, a large problem is left to the op's reference there."""
    signature = op.tensors(problem)
    require_signature(signature)
    if device and device.is_gpu and _suits_the_device(op, problem):
        return device_fixture(op, problem, seed, device)
    reference, answer = op.reference, None
    try:
        inputs = make_inputs(op, problem, seed)
        if callable(reference):
            lent = {name: x.copy() for name, x in inputs.items()}  # It may work in place.
            answer = reference(problem, **lent, **signature.scalars)
    except Exception as error:
        raise AutotuneError(f"the reference raised {blame(error)}") from error
    baseline = verifier = None
    if isinstance(reference, Config):
        baseline = Baseline(reference, partial(op.plan, problem, config=reference))
    if op.verify:
        verifier = Verifier(partial(op.verify, problem), {**inputs, **signature.scalars})
    fixture = Fixture(signature, inputs, {}, tolerance_of(op, problem), baseline, verifier)
    if callable(reference):
        answers = answer if isinstance(answer, tuple) else (answer,)
        if len(answers) != len(signature.outputs):
            raise AutotuneError(f"the reference must return {', '.join(signature.outputs)}")
        fixture.expect(dict(zip(signature.outputs, answers, strict=True)))
    return fixture


def _suits_the_device(op: Op[Any], problem: object) -> bool:
    """An update's bounds and `verify` both need the arrays on the host."""
    signature = op.tensors(problem)
    if not op.device_reference or op.verify or signature.inputs.keys() & signature.outputs.keys():
        return False
    elements, work = sum(x.size for x in signature.tensors.values()), work_of(op, problem)
    return elements > _MOST_HOST_ELEMENTS or bool(work and work.operations > _MOST_HOST_OPERATIONS)


def _wanted_inputs(op: Op[Any], problem: object, rng: np.random.Generator) -> dict[str, Any]:
    special, tensors = op.inputs(problem, rng) if op.inputs else {}, op.tensors(problem).inputs
    for name in special.keys() - tensors.keys():  # The real one would quietly be noise.
        raise unknown_name("input", name, tensors)
    return {**dict.fromkeys(tensors, Noise()), **special}


def _on_host(name: str, wanted: Any, tensor: Tensor, rng: np.random.Generator) -> HostArray:
    stored = tensor.unbroadcast
    if isinstance(wanted, Noise):
        values = _noise(stored, wanted, rng)
    else:
        values = conformed(f"input {name}", wanted, tensor, tensor.dtype)
    if stored is tensor:
        return values
    return np.broadcast_to(values[tuple(map(slice, stored.shape))], tensor.shape)


def _noise(tensor: Tensor, wanted: Noise, rng: np.random.Generator) -> HostArray:
    """Floats are uniform, which NumPy draws four times faster than normals."""
    dtype = numpy_dtype(tensor.dtype)
    if not DTYPES[tensor.dtype].is_float:
        return rng.integers(0, 2 if tensor.dtype == "bool" else 100, tensor.shape).astype(dtype)
    noise = np.empty(tensor.shape, dtype)

    def fill(chunk: HostArray, rng: np.random.Generator) -> None:
        unit = rng.random(chunk.size, np.float64 if chunk.itemsize == 8 else np.float32)
        unit -= 0.5
        unit *= wanted.scale * math.sqrt(12)
        unit += wanted.mean
        chunk[:] = unit

    reals = parts(noise)
    chunks = np.split(reals, range(_CHUNK, reals.size, _CHUNK))
    with ThreadPoolExecutor(_NOISE_THREADS) as threads:
        list(threads.map(fill, chunks, [rng, *rng.spawn(len(chunks) - 1)]))
    return noise
