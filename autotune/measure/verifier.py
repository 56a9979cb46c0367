"""Judges a candidate's outputs by an op's `verify` function, on the host."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autotune.contract.blame import blame

Arrays = Mapping[str, Any]

_GARBAGE = 0x5A


class Verifier:
    """The function may return a verdict, or an array of them, or it may only assert."""

    def __init__(self, function: Callable[[Arrays, Arrays], Any], inputs: Arrays) -> None:
        self._function = function
        self._inputs = {name: _read_only(value) for name, value in inputs.items()}
        self._can_fail = False

    def complaint(self, outputs: Arrays) -> str | None:
        try:
            verdict = self._function(self._inputs, outputs)
            if verdict is None:
                self._can_fail = self._can_fail or self._raises_on_garbage(outputs)
                return None if self._can_fail else "verify returned None, not True or False"
            passed = verdict.all() if hasattr(verdict, "all") else verdict
            return None if passed else "verify rejected its outputs"
        except Exception as error:  # A wrong output, such as NaN, can cause any error.
            return f"verify raised {' '.join(blame(error).split())}"

    def _raises_on_garbage(self, outputs: Arrays) -> bool:
        """This tells a function that asserts from one that has forgotten its `return`."""
        garbage = {
            name: np.full(x.nbytes, _GARBAGE, np.uint8).view(x.dtype).reshape(x.shape)
            for name, x in outputs.items()
        }
        try:
            return self._function(self._inputs, garbage) is not None
        except Exception:
            return True


def _read_only(value: Any) -> Any:
    return np.broadcast_to(value, value.shape) if isinstance(value, np.ndarray) else value
