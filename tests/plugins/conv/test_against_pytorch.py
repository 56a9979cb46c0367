"""Seeded problems, with PyTorch in float64 as the second opinion on references and kernels."""

import dataclasses
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

from autotune import Config, numpy_dtype
from autotune.contract import Rejected
from autotune.measure.fixture import make_inputs
from autotune.plugins import conv
from autotune.plugins.common.calls import WITHOUT_SCALARS, epilogue_arguments
from autotune.plugins.common.epilogue import ACTIVATIONS, NORM_TENSORS, Epilogue, pytorch_activation
from autotune.plugins.conv import calls, ops, reference
from autotune.plugins.conv.problems import DTYPES

torch = pytest.importorskip("torch")

OPS = {op.name: op for op in ops.ALL}
FUSED = (ops.FORWARD, ops.TRANSPOSED, ops.WITH_PROLOGUE)
ALGORITHMS = [(op.name, name) for op in OPS.values() for name in op.algorithms]
ROUNDING = {"float64": 1e-12, "float32": 1e-5, "tf32": 3e-3, "float16": 2**-10, "bfloat16": 2**-7}
CHANNELS = (1, 3, 4, 7, 8, 17, 32, 45, 90)
WHOLE_ROWS = (16, 32, 48, 64, 96, 128)
SEEDS = 5
EPS, SLOPE = 0.25, -1.5


def draw_problem(op, rng, dtype, algorithm=None):
    rank = rng.choice((1, 2, 2, 2, 3))

    def sizes(*choices):
        return tuple(rng.choice(choices) for _ in range(rank))

    groups = rng.choice((1, 1, 2, 3))
    channels = groups * rng.choice(CHANNELS), groups * rng.choice(CHANNELS)
    if algorithm in ("depthwise", "depthwise_mma") or rng.random() < 0.15:
        groups = rng.choice((*CHANNELS, 72))
        channels = groups, groups
    if algorithm in ("hopper", "hopper_fused"):
        groups, channels = 1, (rng.choice(WHOLE_ROWS), rng.choice(WHOLE_ROWS))
    fields = {
        "batch": rng.randint(1, 3),
        "size": sizes(*range(1, (70, 20, 7)[rank - 1])),
        "in_channels": channels[0],
        "out_channels": channels[1],
        "groups": groups,
        "kernel_size": sizes(1, 2, 3, 3, 5),
        "stride": sizes(1, 1, 2, 3, 4),
        "padding": sizes(0, 1, 2, 5),
        "dilation": sizes(1, 1, 2, 3),
        "dtype": dtype,
    }
    if op is ops.TRANSPOSED:
        limits = map(max, fields["stride"], fields["dilation"])
        fields["output_padding"] = tuple(map(rng.randrange, limits))
        fields["size"] = tuple(-(-size // 2) for size in fields["size"])
    elif rng.random() < 0.4:
        fields["end_padding"] = tuple(rng.randint(-before, 3) for before in fields["padding"])
    if algorithm == "hopper_fused":
        fields |= {"kernel_size": 1, "stride": 1, "padding": 0, "end_padding": 0}
    if op is ops.WITH_PROLOGUE:
        gate, activation = {"gated": True}, {"input_activation": rng.choice(WITHOUT_SCALARS)}
        fields |= rng.choice((gate, activation))
    if op in FUSED:
        for flag in ("batch_norm", "norm_weight", "norm_bias", "norm_float32"):
            fields[flag] = rng.random() < 0.6
        fields["bias"], fields["residual"] = rng.random() < 0.5, rng.random() < 0.5
        fields["activation"] = rng.choice((None, *ACTIVATIONS))
        fields["residual_last"] = rng.random() < 0.5
    try:
        return op.problem(**fields)
    except ValueError:  # the window is larger than the input
        return draw_problem(op, rng, dtype, algorithm)


def draw_case(op, algorithm, device, seed):
    """A problem, and a config of the algorithm that accepts it. Seeds take the dtypes in turn."""
    rng = random.Random(f"{op.name} {algorithm} {seed}")
    dtypes = [dtype for dtype in DTYPES if dtype != "float64" or algorithm == "direct"]
    transposes = op is ops.WEIGHT_GRADIENT and algorithm in ("hopper", "patch", "depthwise_mma")
    if transposes or algorithm in ("hopper_patch", "hopper_fused"):
        dtypes = ["float16", "bfloat16"]
    space = op.algorithms[algorithm].space
    for _ in range(1000):
        problem = draw_problem(op, rng, dtypes[seed % len(dtypes)], algorithm)
        for _ in range(200):
            config = Config(algorithm, **{name: rng.choice(space[name]) for name in space})
            try:
                op.plan(problem, device, config)
            except Rejected:
                continue
            return problem, config
    raise AssertionError(f"{algorithm} accepts none of the problems drawn")


def by_pytorch(op, problem, inputs, eps=EPS, negative_slope=SLOPE):
    functional, rank = torch.nn.functional, len(problem.size)
    if op not in FUSED:
        inputs = {
            "x": np.zeros(problem.input.shape),
            "weight": np.zeros(problem.weight.shape),
        } | inputs
    tensors = {
        name: torch.tensor(array.astype(np.float64), requires_grad=op not in FUSED)
        for name, array in inputs.items()
    }
    x, window = tensors["x"].movedim(-1, 1), window_of(problem)
    if op is ops.WITH_PROLOGUE:
        x = after_prologue(problem, tensors).movedim(-1, 1)
    if op is not ops.TRANSPOSED:
        x = functional.pad(x, [size for pair in window.pop("padding")[::-1] for size in pair])
    function = getattr(functional, f"{op.name if op is ops.TRANSPOSED else 'conv'}{rank}d")
    y = function(x, tensors["weight"].movedim(-1, 1), tensors.get("bias"), **window)
    if op not in FUSED:
        y.movedim(1, -1).backward(tensors["grad"])
        return tensors["x" if op is ops.DATA_GRADIENT else "weight"].grad.numpy()
    if problem.batch_norm:
        y = functional.batch_norm(y, *map(tensors.get, NORM_TENSORS), eps=eps)
    residual = tensors.get("residual", 0)
    before, after = (0, residual) if problem.residual_last else (residual, 0)
    y = y.movedim(1, -1) + before
    if problem.activation == "leaky_relu":
        y = functional.leaky_relu(y, negative_slope)
    elif problem.activation:
        y = pytorch_activation(problem.activation)(y)
    return (y + after).numpy()


def after_prologue(problem, tensors):
    if problem.gated:
        return tensors["x"] * tensors["gate"]
    x = tensors["x"] * tensors["input_scale"] + tensors["input_shift"]
    return pytorch_activation(problem.input_activation)(x) if problem.input_activation else x


def with_prologue(problem, inputs):
    """Only the back end makes this call, so it has no function with keywords."""
    norm = (*map(inputs.get, NORM_TENSORS), EPS) if problem.batch_norm else None
    norm, scalars = epilogue_arguments(norm, problem.activation, SLOPE)
    call = calls.with_prologue_and_norm if norm else calls.with_prologue
    return call(
        *map(inputs.get, call.arrays),
        *(len(problem.size), problem.activation, problem.residual_last, problem.groups),
        *(problem.stride, problem.pads, problem.dilation, problem.dtype == "tf32"),
        problem.input_activation,
        **scalars,
    )


def window_of(problem):
    names = ("stride", "padding", "output_padding", "dilation", "groups")
    window = {name: getattr(problem, name) for name in names if hasattr(problem, name)}
    return window | {"padding": getattr(problem, "pads", problem.padding)}


def by_autotune(op, problem, inputs):
    if op is ops.WITH_PROLOGUE:
        return with_prologue(problem, inputs)
    rank, options = len(problem.size), window_of(problem)
    name = f"{op.name}{rank}d" if op in FUSED else op.name.replace("conv", f"conv{rank}d")
    if op in FUSED:
        options |= {"activation": problem.activation, "negative_slope": SLOPE}
        options["residual_last"] = problem.residual_last
        if problem.batch_norm:
            options["batch_norm"] = *(inputs.pop(name, None) for name in NORM_TENSORS), EPS
    elif op is ops.DATA_GRADIENT:
        options["input_size"] = problem.size
    else:
        options["kernel_size"] = problem.kernel_size
    return getattr(conv, name)(**inputs, **options, allow_tf32=problem.dtype == "tf32")


def assert_agrees(op, problem, arrays, seed=0):
    inputs = make_inputs(op, problem, seed)
    expected = by_pytorch(op, problem, inputs)
    got = arrays.get(by_autotune(op, problem, {n: arrays.put(x) for n, x in inputs.items()}))
    assert got.dtype == numpy_dtype(problem.dtype.replace("tf", "float"))
    rounding = ROUNDING[problem.dtype]
    rounds_inputs = got.itemsize > 2 or op is ops.WITH_PROLOGUE
    floor = (rounding if rounds_inputs else 1e-5) * np.abs(expected).max() + 1e-7 * rounding
    assert_allclose(got.astype(np.float64), expected, rounding, floor, err_msg=str(problem))


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize(("name", "algorithm"), ALGORITHMS)
def test_every_algorithm_agrees_with_pytorch(backend, arrays, force, name, algorithm, seed):
    if algorithm.startswith("hopper") and not (
        backend.device.is_gpu and backend.device.capability == 90
    ):
        pytest.skip("wgmma needs sm_90")
    problem, config = draw_case(OPS[name], algorithm, backend.device, seed)
    force(config)
    assert_agrees(OPS[name], problem, arrays, seed)


@pytest.mark.parametrize("name", OPS)
def test_the_references_agree_with_pytorch(name, monkeypatch):
    monkeypatch.setattr(reference, "_PIECE", 5000)  # so that images are cut, and also gathered
    op, rng = OPS[name], random.Random(0)
    for seed in range(60):
        problem = draw_problem(op, rng, "float64")
        inputs = make_inputs(op, problem, seed)
        got = op.reference(problem, **inputs, **op.tensors(problem).scalars)
        assert_allclose(got, by_pytorch(op, problem, inputs, 1e-5, 0.01), 0, 1e-11)


@pytest.mark.parametrize("name", OPS)
def test_the_peers_compute_the_same_thing(name):
    op = OPS[name]
    for sample in op.samples:
        torch.compiler.reset()  # Dynamo limits how often it compiles one function.
        problem = dataclasses.replace(sample, dtype="float64")
        inputs = make_inputs(op, problem, seed=0)
        expected = op.reference(problem, **inputs, **op.tensors(problem).scalars)
        for label, peer in op.peers(problem).items():
            assert "cuDNN" not in label  # it does not run on the CPU
            got = peer(**{name: torch.from_numpy(x) for name, x in inputs.items()})()
            got = got if isinstance(problem, Epilogue) else got[op is ops.WEIGHT_GRADIENT]
            # A peer pads the end of its input by hand, and has a gradient there too.
            got = got.movedim(1, -1).numpy()[tuple(map(slice, expected.shape))]
            assert_allclose(got, expected, 0, 1e-11)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid"])
def test_named_padding_is_pytorchs(arrays, padding):
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.normal(size=(2, 9, 8, 3)), requires_grad=True)
    weight = torch.tensor(rng.normal(size=(5, 4, 2, 3)), requires_grad=True)
    window = {"padding": padding, "dilation": (1, 3)}
    y = torch.conv2d(x.movedim(-1, 1), weight.movedim(-1, 1), **window).movedim(1, -1)
    y.backward(y)
    ours = [arrays.put(tensor.detach().numpy()) for tensor in (x, weight, y)]
    results = (
        (conv.conv2d(ours[0], ours[1], **window), y.detach()),
        (conv.conv2d_backward_data(ours[2], ours[1], (9, 8), **window), x.grad),
        (conv.conv2d_backward_weight(ours[0], ours[2], (4, 2), **window), weight.grad),
    )
    for got, expected in results:
        assert_allclose(arrays.get(got), expected, 0, 1e-10)
