"""The public generator."""

import operator
import secrets
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from autotune import Array, Op, State, Tensor, dispatcher, numpy_dtype
from autotune.plugins.random import ops, parameters
from autotune.plugins.random.parameters import real

Size = int | Sequence[int] | None

_FIELDS = ("seed", "stream", "position")


class Generator:
    """A Philox4x32-10 sequence, chosen by `seed` and `stream`.

    A draw returns a CuPy array on a GPU and a NumPy array on the CPU, of dtype float32 unless
    told. With `out`, it fills that array, which sets the size and the dtype.
    """

    __module__ = "autotune.plugins.random"  # Pickles name the class, and outlive this file.

    def __init__(self, seed: int | None = None, stream: int = 0, device: str = "auto") -> None:
        seed = secrets.randbits(64) if seed is None else seed
        self._state = State(_packed({"seed": seed, "stream": stream, "position": 0}), str(device))

    @property
    def state(self) -> dict[str, int]:
        """The seed, the stream and the position. Getting or setting it waits for the device."""
        return dict(zip(_FIELDS, self._state.read().tolist(), strict=False))

    @state.setter
    def state(self, state: Mapping[str, int]) -> None:
        self._state.write(_packed(state))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (0, 0, self._state.device), self.state

    def __setstate__(self, state: Mapping[str, int]) -> None:
        self.state = state

    def uniform(
        self,
        low: float = 0.0,
        high: float = 1.0,
        size: Size = None,
        dtype: Any = None,
        *,
        out: Array | None = None,
    ) -> Array:
        """Values with `low <= x < high`, after rounding to the dtype."""
        size, dtype = _target(size, dtype, out)
        scalars = parameters.uniform(real("low", low), real("high", high), dtype)
        return _uniform(self._state, size, dtype, out=out, **scalars)

    def normal(
        self,
        loc: float = 0.0,
        scale: float = 1.0,
        size: Size = None,
        dtype: Any = None,
        *,
        out: Array | None = None,
    ) -> Array:
        """Normal values with mean `loc` and standard deviation `scale`."""
        size, dtype = _target(size, dtype, out)
        scalars = parameters.normal(real("loc", loc), real("scale", scale), dtype)
        return _normal(self._state, size, dtype, out=out, **scalars)

    def bernoulli(
        self, p: float, size: Size = None, dtype: Any = None, *, out: Array | None = None
    ) -> Array:
        """Ones with probability `p`, else zeros. The dtype may also be bool or uint8."""
        scalars = parameters.bernoulli(real("p", p))
        return _bernoulli(self._state, *_target(size, dtype, out), out=out, **scalars)

    def bits(self, size: Size = None, *, out: Array | None = None) -> Array:
        """The raw uint32 words."""
        return _bits(self._state, *_target(size, "uint32", out), out=out)


def _dispatcher(op: Op[Any]) -> Callable[..., Array]:
    @dispatcher(op, "state")
    def draw(state: Tensor, size: Any, dtype: str) -> Any:
        return op.problem(size=size if isinstance(size, Sequence) else (size,), dtype=dtype)

    return draw


_uniform, _normal, _bernoulli, _bits = map(_dispatcher, ops.ALL)


def _target(size: Size, dtype: Any, out: Array | None) -> tuple[Size, str]:
    """The size and the dtype asked for, else those of `out`. Dispatch checks that they agree."""
    if size is None:
        size = tuple(getattr(out, "shape", ()))
    if dtype is None:
        dtype = getattr(out, "dtype", "float32")
    try:
        return size, _dtype_name(dtype)
    except TypeError:
        raise TypeError(f"dtype must be a dtype or the name of one, not {dtype!r}") from None


@lru_cache
def _dtype_name(dtype: Any) -> str:
    is_torch = type(dtype).__module__ == "torch"
    return str(dtype).removeprefix("torch.") if is_torch else numpy_dtype(dtype).name


def _packed(state: Mapping[str, int]) -> np.ndarray[Any, Any]:
    if not isinstance(state, Mapping) or state.keys() != set(_FIELDS):
        raise TypeError(f"state must be a dict of seed, stream and position, not {state!r}")
    return np.array([*(_word(name, state[name]) for name in _FIELDS), 0], np.uint64)


def _word(name: str, value: int) -> int:
    try:
        word = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an int, not {value!r}") from None
    if not 0 <= word < 2**64:
        raise ValueError(f"{name} must be from 0 to 2^64 - 1, not {word}")
    return word
