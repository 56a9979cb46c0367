"""Comparing two buffers on the device that holds them."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from autotune.backends.program import Program
from autotune.backends.protocol import Backend, Memory
from autotune.contract import (
    DTYPES,
    Device,
    Launch,
    Plan,
    Signature,
    Source,
    Tensor,
    ctype,
    numpy_dtype,
)
from autotune.measure.operands import spread

_SOURCE = Source(Path(__file__).with_name("compare.cu"))
_VERDICT = np.dtype("u8, u8, u8, f8, f8")
_BLANK = np.array([(2**64 - 1, 0, 0, 0, 0)], _VERDICT)
_SIGNATURE = Signature(
    inputs=dict.fromkeys(("actual", "expected", "bounds"), Tensor((), "uint8")),
    outputs={"verdict": Tensor((_VERDICT.itemsize,), "uint8")},
    scalars={"count": np.uint64(0), "relative": np.float64(0), "absolute": np.float64(0)},
)


@dataclass(frozen=True)
class Verdict:
    first_bad: int
    bad: int
    digest: int
    """A hash of the actual bits."""
    error: float
    """`‖actual - expected‖ / ‖expected‖` over the finite elements that passed."""


class Comparer:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._verdict = backend.allocate(_VERDICT.itemsize)
        self._programs: dict[tuple[str, str], Program] = {}

    def compare(
        self,
        actual: Memory,
        expected: Memory,
        dtypes: tuple[str, str],
        relative: float = 0.0,
        absolute: float | Memory = 0.0,
    ) -> Verdict:
        """`absolute` may hold a bound for each element, in the dtype of `expected`."""
        if dtypes not in self._programs:
            plan = compare_plan(self._backend.device, *dtypes)
            self._programs[dtypes] = Program(self._backend, plan, _SIGNATURE)
        self._backend.upload(self._verdict, _BLANK)
        values = {
            "actual": actual.address,
            "expected": expected.address,
            "count": actual.nbytes // numpy_dtype(dtypes[0]).itemsize,
            "relative": relative,
            "absolute": 0.0 if isinstance(absolute, Memory) else absolute,
            "bounds": absolute.address if isinstance(absolute, Memory) else 0,
            "verdict": self._verdict.address,
        }
        self._programs[dtypes].launch(values, self._backend.stream)
        first_bad, bad, digest, errors, norm = self._backend.download(
            self._verdict, _VERDICT
        ).item()
        error = math.sqrt(errors / norm) if 0 < norm < math.inf else 0.0  # A cache holds no NaN.
        return Verdict(first_bad, bad, digest, error)

    def identical(self, actual: Memory, expected: Memory) -> Verdict:
        """Compare bit for bit. `first_bad` is the byte offset of the first word that differs."""
        width = math.gcd(8, actual.address, expected.address, actual.nbytes)
        word = f"uint{8 * width}"
        verdict = self.compare(actual, expected, (word, word))
        return Verdict(verdict.first_bad * width, verdict.bad, verdict.digest, 0.0)


def compare_plan(device: Device, actual: str, expected: str) -> Plan:
    blocks, threads, chunk = spread(device)
    kernel = _SOURCE.kernel(
        "compare",
        ACTUAL=ctype(DTYPES[actual].part or actual),
        EXPECTED=ctype(DTYPES[expected].part or expected),
        PARTS=2 if DTYPES[actual].part else 1,
        INTEGERS=not DTYPES[actual].is_float,
        FP8=actual.startswith("float8"),
        CHUNK=chunk,
    )
    args = ("actual", "expected", "count", "relative", "absolute", "bounds", "verdict")
    return Plan([Launch(kernel, blocks, threads, args)])
