"""The same draws from PyTorch, and from cuRAND's Philox where it has them."""

from collections.abc import Callable
from ctypes import CDLL, byref, c_double, c_float, c_size_t, c_void_p
from functools import cache, partial
from typing import Any

from autotune import Peer
from autotune.plugins.random.problems import Bernoulli, Bits, Draw, Normal, Uniform

_PHILOX = 161  # CURAND_RNG_PSEUDO_PHILOX4_32_10
_CURAND = {
    (Uniform, "float32"): "curandGenerateUniform",
    (Uniform, "float64"): "curandGenerateUniformDouble",
    (Normal, "float32"): "curandGenerateNormal",
    (Normal, "float64"): "curandGenerateNormalDouble",
    (Bits, "uint32"): "curandGenerate",
}


def peers(draw: Draw) -> dict[str, Peer]:
    import torch

    found: dict[str, Peer] = {"PyTorch": partial(_pytorch, draw)}
    if torch.cuda.is_available() and (type(draw), draw.dtype) in _CURAND:
        found["cuRAND"] = partial(_curand, draw)
    return found


def _output(draw: Draw, state: Any) -> Any:
    import torch

    dtype = torch.int32 if isinstance(draw, Bits) else getattr(torch, draw.dtype)
    return torch.empty(draw.size, dtype=dtype, device=state.device)


def _pytorch(draw: Draw, state: Any) -> Callable[[], object]:
    y = _output(draw, state)
    if isinstance(draw, Bernoulli):
        return partial(y.bernoulli_, int(draw.scalars["threshold"].item()) / 2**32)
    return partial({Uniform: y.uniform_, Normal: y.normal_, Bits: y.random_}[type(draw)])


def _curand(draw: Draw, state: Any) -> Callable[[], object]:
    import torch

    if not state.is_cuda:
        raise ValueError("it is timed on GPUs only")
    y, generator = _output(draw, state), _philox_generator(state.device)
    _call("curandSetStream", generator, c_void_p(torch.cuda.current_stream().cuda_stream))
    real = c_double if draw.dtype == "float64" else c_float
    moments = (real(0), real(1)) if isinstance(draw, Normal) else ()
    name, size = _CURAND[type(draw), draw.dtype], c_size_t(draw.output.size)
    return lambda: _call(name, generator, c_void_p(y.data_ptr()), size, *moments)


@cache
def _philox_generator(device: object) -> c_void_p:
    generator = c_void_p()
    _call("curandCreateGenerator", byref(generator), _PHILOX)
    return generator


def _call(name: str, *args: object) -> None:
    if status := getattr(_library(), name)(*args):
        raise RuntimeError(f"{name} failed with status {status}")


@cache
def _library() -> CDLL:
    """Called directly, because CuPy's wrapper would move each call to CuPy's stream."""
    from cuda import pathfinder

    return CDLL(pathfinder.load_nvidia_dynamic_lib("curand").abs_path)
