"""A problem's inputs, and what the reference makes of them."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from autotune.accuracy import Expected, HostArray, blind_spot, conformed
from autotune.accuracy.expected import parts
from autotune.contract import (
    DTYPES,
    AutotuneError,
    Config,
    Device,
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
from autotune.measure.verifier import Verifier

_CHUNK = 1 << 20
_NOISE_THREADS = 8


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
        return Fixture(self.signature, self.inputs, self.expected, self.tolerance, warm=self.warm)


def make_inputs(op: Op[Any], problem: object, seed: int) -> dict[str, HostArray]:
    rng = np.random.default_rng(seed)
    special = op.inputs(problem, rng) if op.inputs else {}
    tensors = op.tensors(problem).inputs
    for name in special.keys() - tensors.keys():  # The real one would quietly be noise.
        raise unknown_name("input", name, tensors)
    return {
        name: conformed(f"input {name}", special[name], tensor, tensor.dtype)
        if name in special
        else _noise(tensor, rng)
        for name, tensor in tensors.items()
    }


def tolerance_of(op: Op[Any], problem: object) -> Tolerance:
    tolerance = op.check(problem) if op.check else Tolerance()
    expect(isinstance(tolerance, Tolerance), f"check must return a Tolerance, not {tolerance!r}")
    return tolerance


def make_fixture(op: Op[Any], problem: object, seed: int) -> Fixture:
    signature = op.tensors(problem)
    require_signature(signature)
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


def _noise(tensor: Tensor, rng: np.random.Generator) -> HostArray:
    """Floats are uniform with unit variance, which NumPy draws four times faster than normals."""
    dtype = numpy_dtype(tensor.dtype)
    if not DTYPES[tensor.dtype].is_float:
        return rng.integers(0, 2 if tensor.dtype == "bool" else 100, tensor.shape).astype(dtype)
    noise = np.empty(tensor.shape, dtype)

    def fill(chunk: HostArray, rng: np.random.Generator) -> None:
        unit = rng.random(chunk.size, np.float64 if chunk.itemsize == 8 else np.float32)
        unit -= 0.5
        unit *= math.sqrt(12)
        chunk[:] = unit

    reals = parts(noise)
    chunks = np.split(reals, range(_CHUNK, reals.size, _CHUNK))
    with ThreadPoolExecutor(_NOISE_THREADS) as threads:
        list(threads.map(fill, chunks, [rng, *rng.spawn(len(chunks) - 1)]))
    return noise
