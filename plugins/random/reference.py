"""Philox4x32-10 and the four distributions in NumPy, as docs/random.md defines them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autotune import numpy_dtype
from autotune.plugins.random.problems import Draw

Values = np.ndarray[Any, Any]

_MULTIPLIERS = np.array([[0xCD9E8D57], [0xD2511F53]], np.uint64)
_KEY_STEPS = np.array([[0x9E3779B9], [0xBB67AE85]], np.uint32)
_ROUNDS = 10
_CHUNK = 1 << 14


def philox(seed: int, stream: int, position: int, counters: int) -> Values:
    """The words of `counters` consecutive counters, in order."""
    numbers = np.uint64(position) + np.arange(counters, dtype=np.uint64)
    halves = np.stack([numbers, np.full(counters, stream, np.uint64)])
    even, odd = halves.astype(np.uint32), (halves >> 32).astype(np.uint32)  # words 0, 2 and 1, 3
    key = np.array([[seed & 0xFFFFFFFF], [seed >> 32]], np.uint32)
    for _ in range(_ROUNDS):
        products = _MULTIPLIERS * even[::-1]
        even, odd = (products >> 32).astype(np.uint32) ^ odd ^ key, products.astype(np.uint32)
        key += _KEY_STEPS
    return np.stack([even[0], odd[0], even[1], odd[1]], axis=1).ravel()


def bits(draw: Draw, state: Values) -> tuple[Values, Values]:
    return _drawn(draw, state, lambda words: words, draw.dtype)


def uniform(
    draw: Draw, state: Values, low: Any, span: Any, least: Any, greatest: Any
) -> tuple[Values, Values]:
    def transform(words: Values) -> Values:
        if draw.dtype == "float64":
            unit = (_pairs(words) >> 11) * 2.0**-53
        else:
            unit = words.astype(np.float32) * np.float32(2**-32)
        values: Values = np.clip(unit * span + low, least, greatest)
        return values

    return _drawn(draw, state, transform, draw.dtype)


def normal(draw: Draw, state: Values, loc: Any, scale: Any) -> tuple[Values, Values]:
    """The draw's values in float64, whatever its dtype."""

    def transform(words: Values) -> Values:
        integers, width = (_pairs(words) >> 12, 52) if draw.dtype == "float64" else (words, 32)
        radius = scale * np.sqrt(-2 * np.log((integers[0::2] + 0.5) * 2.0**-width))
        angle = 2 * np.pi * 2.0**-width * integers[1::2]
        pairs: Values = loc + np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
        return pairs.ravel()

    return _drawn(draw, state, transform, "float64")


def bernoulli(draw: Draw, state: Values, threshold: Any) -> tuple[Values, Values]:
    return _drawn(draw, state, lambda words: words < threshold, draw.dtype)


def random_state(draw: Draw, rng: np.random.Generator) -> dict[str, Values]:
    """A state from which the counter's low word overflows half way through the draw."""
    seed, stream, position = rng.integers(2**64, size=3, dtype=np.uint64).tolist()
    position = (position >> 32 << 32) - draw.counters // 2
    return {"state": np.array([seed, stream, position % 2**64, 0], np.uint64)}


def _pairs(words: Values) -> Values:
    return words.astype("<u4").view("<u8")


def _drawn(
    draw: Draw, state: Values, transform: Callable[[Values], Values], dtype: str
) -> tuple[Values, Values]:
    """The output, and the state after it."""
    seed, stream, position, _ = state.tolist()
    values = np.empty((draw.counters, draw.per_counter), numpy_dtype(dtype))
    for start in range(0, draw.counters, _CHUNK):
        chunk = values[start : start + _CHUNK]
        words = philox(seed, stream, (position + start) % 2**64, len(chunk))
        chunk[:] = transform(words).reshape(chunk.shape)
    after = np.array([seed, stream, (position + draw.counters) % 2**64, 0], np.uint64)
    return values.ravel()[: draw.output.size].reshape(draw.size), after
