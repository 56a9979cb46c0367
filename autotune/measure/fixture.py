"""A problem's inputs, and what the reference makes of them."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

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
    numpy_dtype,
)
from autotune.contract.blame import blame
from autotune.contract.declarations import expect, require_signature
from autotune.contract.names import unknown_name
from autotune.measure.verifier import Verifier

HostArray = np.ndarray[Any, Any]

_CHUNK = 1 << 20
_NOISE_THREADS = 8


@dataclass(frozen=True)
class Expected:
    """An output's reference values. An element passes within `relative * |value| + absolute`."""

    values: HostArray
    relative: float = 0.0
    absolute: float = 0.0
    l2: float | None = None

    @property
    def resembles_poison(self) -> bool:
        """Whether some element would pass if it were left with all its bits set."""
        if DTYPES[self.values.dtype.name].is_float:
            return bool(np.isnan(self.values).any())
        all_ones = np.invert(np.zeros((), self.values.dtype))
        return bool(self.absolute or (self.values == all_ones).any())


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

    def expect(self, answers: Mapping[str, Any]) -> None:
        for name, answer in answers.items():
            if answer is not None or not self.verifier:
                tensor = self.signature.outputs[name]
                self.expected[name] = _expected(name, answer, tensor, self.tolerance)

    @property
    def arrays_only(self) -> "Fixture":
        """Without the plugin's functions, which cannot be sent to another process."""
        return Fixture(self.signature, self.inputs, self.expected, self.tolerance)


def make_inputs(op: Op[Any], problem: object, seed: int) -> dict[str, HostArray]:
    rng = np.random.default_rng(seed)
    special = op.inputs(problem, rng) if op.inputs else {}
    tensors = op.tensors(problem).inputs
    for name in special.keys() - tensors.keys():  # The real one would quietly be noise.
        raise unknown_name("input", name, tensors)
    return {
        name: _conformed(f"input {name}", special[name], tensor, tensor.dtype)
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

    reals = _reals(noise)
    chunks = np.split(reals, range(_CHUNK, reals.size, _CHUNK))
    with ThreadPoolExecutor(_NOISE_THREADS) as threads:
        list(threads.map(fill, chunks, [rng, *rng.spawn(len(chunks) - 1)]))
    return noise


def _reals(values: HostArray) -> HostArray:
    """A flat view, in which a complex number is two elements."""
    return values.reshape(-1).view(values.real.dtype)


def _expected(name: str, answer: Any, tensor: Tensor, tolerance: Tolerance) -> Expected:
    label, absolute = f"the reference's {name}", float(tolerance.absolute or 0)
    facts = DTYPES[tensor.dtype]
    relative, floor = facts.bounds or (0, 0)
    floor = floor if tolerance.absolute is None else 0
    relative = relative if tolerance.relative is None else tolerance.relative
    floor = floor if tolerance.floor is None else tolerance.floor
    if not facts.is_float or relative == floor == absolute == 0:
        return Expected(_conformed(label, answer, tensor, tensor.dtype), absolute=absolute)
    values = _conformed(label, answer, tensor, tensor.dtype if tensor.itemsize > 2 else "float32")
    finest_step = float(np.nextafter(*np.array([0, 1], numpy_dtype(facts.part or tensor.dtype))))
    return Expected(values, relative, absolute + floor * _rms(values) + finest_step, tolerance.l2)


def _conformed(label: str, values: Any, tensor: Tensor, dtype: str) -> HostArray:
    if np.shape(values) != tensor.shape:
        raise AutotuneError(f"{label} has shape {np.shape(values)}, not {tensor.shape}")
    return np.asarray(values, numpy_dtype(dtype), order="C")


def _rms(values: HostArray) -> float:
    """The root mean square of the finite values."""
    flat, rms = _reals(values), 0.0
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        if not np.isfinite(chunk).all():
            chunk = chunk[np.isfinite(chunk)]
        # Scaled, since a float64's square may be infinite, and then any result would pass.
        if scale := float(max(chunk.max(initial=0), -chunk.min(initial=0))):
            squares = float(np.square(chunk / scale, dtype=np.float64).sum())
            rms = math.hypot(rms, scale * math.sqrt(squares / flat.size))
    return rms
