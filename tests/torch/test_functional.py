import itertools
import tomllib

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn import functional
from torch.testing import assert_close

import autotune
import autotune.torch as ours

X, WEIGHT, BIAS = (2, 4, 5, 6), (4, 4, 3, 3), (4,)

CALLS = {
    "conv": (lambda f, x, w, b: f.conv2d(x, w, b, padding=1), X, WEIGHT, BIAS),
    "grouped": (lambda f, x, w: f.conv2d(x, w, None, (2, 1), [1], (1, 2), 2), X, (6, 2, 3, 2)),
    "max": (lambda f, x: f.max_pool2d(x, 3, 2, 1, ceil_mode=True), X),
    "avg": (lambda f, x: f.avg_pool2d(x, (3, 2), padding=1, count_include_pad=False), X),
    "adaptive_max": (lambda f, x: f.adaptive_max_pool2d(x, (2, None)), X),
    "adaptive_avg": (lambda f, x: f.adaptive_avg_pool2d(x, 3), X),
}
each_call = pytest.mark.parametrize("name", CALLS)


def call(name, device="cpu", layout=torch.channels_last):
    function, *shapes = CALLS[name]
    tensors = [torch.randn(shape, dtype=torch.float64, device=device) for shape in shapes]
    tensors = [x.to(memory_format=layout) if x.dim() == 4 else x for x in tensors]
    return function, [x.requires_grad_() for x in tensors]


def with_gradients(y, inputs):
    return y, torch.autograd.grad(y.sin().sum(), inputs)


@each_call
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_values_gradients_and_layout_are_pytorchs(name, layout, device):
    function, inputs = call(name, device, layout)
    # On a GPU, PyTorch 2.11 gets the gradient of a padded, channels-last average wrong.
    on_host = [x.detach().cpu().requires_grad_() for x in inputs]
    y, expected = function(ours, *inputs), function(functional, *on_host)
    actual = _, gradients = with_gradients(y, inputs)
    assert all(x.is_contiguous(memory_format=layout) for x in (y, *gradients[:2]))
    assert_close(actual, with_gradients(expected, on_host), check_device=False)


@each_call
def test_a_view_of_any_order_gives_pytorchs_layout(name):
    function, (x, *rest) = call(name, layout=torch.contiguous_format)
    views = [
        x[:, :1].expand(X),
        x[0].permute(1, 2, 0).contiguous().permute(2, 0, 1)[None],  # a decoded picture
        x.to(memory_format=torch.channels_last)[:, :, 1:, :-1],
    ]
    for order in itertools.permutations(range(4)):
        views.append(x.permute(order).contiguous().permute(*map(order.index, range(4))))
    for view in views:
        assert function(ours, view, *rest).stride() == function(functional, view, *rest).stride()


@pytest.mark.parametrize("shape", [(2, 4, 5, 1), (2, 4, 1, 5), (1, 4, 3, 3), (2, 4, 1, 1)])
def test_an_axis_of_one_gives_pytorchs_layout(shape):
    x, weight = torch.randn(shape).double(), torch.randn(WEIGHT).double()
    for order in itertools.permutations(range(4)):
        view = x.permute(order).clone(memory_format=torch.contiguous_format)
        view = view.permute(*map(order.index, range(4)))
        y, expected = (f.conv2d(view, weight, padding=2) for f in (ours, functional))
        assert y.stride() == expected.stride()


@each_call
def test_gradcheck_to_the_second_order(name, device):
    function, inputs = call(name, device)
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda *xs: function(ours, *xs), inputs, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("name", list(CALLS)[1:])
def test_opcheck_passes_for_the_ops_of_both_passes(name, device):
    seen = []

    class Listening(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "autotune":
                seen.append((op, args))
            return op(*args, **kwargs or {})

    def leaf(x):
        is_float = isinstance(x, torch.Tensor) and x.is_floating_point()
        return x.detach().requires_grad_() if is_float else x

    function, inputs = call(name, device)
    with Listening():
        with_gradients(function(ours, *inputs), inputs)
    assert len(seen) >= 2
    for op, args in seen:
        torch.library.opcheck(op, tuple(map(leaf, args)))


def test_opcheck_passes_for_the_inference_ops(device):
    x, weight, bias = (x.detach() for x in call("conv", device)[1])
    ops, ones = torch.ops.autotune, [1, 1]
    torch.library.opcheck(ops.conv2d, (x, weight, bias, ones, ones, ones, 1))
    torch.library.opcheck(ops.max_pool2d, (x, False, [3, 3], [2, 2], ones, ones, True))


def test_all_compile_into_one_graph_for_any_size(device):
    def chain(f, x, weight, bias):
        x = CALLS["conv"][0](f, x, weight, bias)
        return sum(CALLS[name][0](f, x).square().sum() for name in list(CALLS)[2:])

    def backend(graph, examples):
        code.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, examples)

    inputs, code = call("conv", device)[1], []
    compiled = torch.compile(chain, fullgraph=True, backend=backend, dynamic=True)
    expected = with_gradients(chain(functional, *inputs), inputs)
    assert_close(with_gradients(compiled(ours, *inputs), inputs), expected)
    assert [graph.count("torch.ops.autotune.") for graph in code] == [5]


@each_call
def test_channels_last_tensors_are_not_copied(name, device, ops_run, monkeypatch):
    monkeypatch.delattr("autotune.dispatch.pytorch.TorchAdapter.dense_copy")
    function, inputs = call(name, device)
    assert not ops_run(function, ours, *inputs).keys() & {"clone", "copy_", "_to_copy"}


@each_call
def test_a_result_may_be_changed_in_place(name):
    function, inputs = call(name)
    ours_, theirs = (
        with_gradients(function(f, *inputs).relu_(), inputs) for f in (ours, functional)
    )
    assert_close(ours_, theirs)


@each_call
def test_the_batch_axis_is_optional(name):
    function, (x, *rest) = call(name)
    assert_close(function(ours, x[0], *rest), function(functional, x[0], *rest))


@each_call
def test_empty_and_meta_tensors_go_to_pytorch(name):
    function, (x, *rest) = call(name)
    for inputs in ([x[:0], *rest], call(name, "meta")[1]):
        assert function(ours, *inputs).shape == function(functional, *inputs).shape


@each_call
def test_a_default_device_changes_nothing(name, ops_run):
    function, inputs = call(name)
    expected = ops_run(function, ours, *inputs)
    with torch.device("meta"):
        assert ops_run(function, ours, *inputs) == expected


def test_a_subclass_goes_to_pytorch(ops_run):
    class Marked(torch.Tensor):
        pass

    function, (x, weight, bias) = call("conv")
    assert type(function(ours, x, weight.as_subclass(Marked), bias)) is Marked
    assert ops_run(function, ours, x.as_subclass(Marked), weight, bias)["convolution"] == 1


def test_forward_mode_and_vmap_go_to_pytorch():
    function, (x,) = call("avg")
    with forward_ad.dual_level():
        y = function(ours, forward_ad.make_dual(x, 2 * x))
        assert_close(forward_ad.unpack_dual(y).tangent, function(functional, 2 * x))
    assert_close(torch.vmap(lambda x: function(ours, x))(x), function(functional, x))


@each_call
def test_gradients_may_be_batched(name):
    function, inputs = call(name)
    grads = torch.randn(2, *function(functional, *inputs).shape, dtype=torch.float64)
    actual, expected = (
        torch.autograd.grad(function(f, *inputs), inputs, grads, is_grads_batched=True)
        for f in (ours, functional)
    )
    assert_close(actual, expected)


def test_indices_are_pytorchs(device):
    (x,) = call("max", device)[1]
    for pool in (
        lambda f: f.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        lambda f: f.adaptive_max_pool2d(x, (2, None), return_indices=True),
    ):
        assert_close(pool(ours), pool(functional))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid"])
def test_padding_by_name(padding):
    x, weight = call("grouped")[1]
    options = {"padding": padding, "groups": 2}
    assert_close(ours.conv2d(x, weight, **options), functional.conv2d(x, weight, **options))


def test_autocast_lowers_a_convolution_and_keeps_its_gradients_wide(device):
    function, inputs = call("conv", device)
    inputs = [x.detach().float().requires_grad_() for x in inputs]
    with torch.autocast(device, torch.bfloat16):
        results = [function(f, *inputs) for f in (ours, functional)]
    assert results[0].dtype == torch.bfloat16
    actual, expected = ((y, torch.autograd.grad(y.sum(), inputs)) for y in results)
    assert_close(actual, expected, rtol=0.02, atol=0.1)


@pytest.mark.parametrize("precision", ["tf32", "ieee"])
def test_tf32_follows_pytorchs_setting_on_a_gpu(precision, device, tmp_path):
    torch.backends.cudnn.conv.fp32_precision = precision
    function, inputs = call("conv", device)
    with autotune.record(tmp_path / "calls.toml"):
        function(ours, *(x.float() for x in inputs)).sum().backward()
    problems = tomllib.loads((tmp_path / "calls.toml").read_text())["problem"]
    expected = "tf32" if (precision, device) == ("tf32", "cuda") else "float32"
    assert [problem.get("dtype", "float32") for problem in problems] == [expected] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": (1, 1, 1)}, "stride"),
        ({"stride": 0}, "stride"),
        ({"padding": "full"}, "padding"),
        ({"padding": "same", "stride": 2}, "stride of 1"),
        ({"groups": 3}, "groups"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        ours.conv2d(*call("conv")[1], **options)


def test_wrong_channels_are_told_in_pytorchs_order():
    with pytest.raises(ValueError, match=r"3 channels, .* \(8, 1, 3, 3\) with groups=1 takes 1$"):
        ours.conv2d(torch.ones(1, 3, 5, 5), torch.ones(8, 1, 3, 3))


@pytest.mark.parametrize("size", [2.0, "2", (2, 1.5), (2, 2, 2), torch.tensor([2, 2])])
def test_a_size_that_is_no_int_is_named(size):
    (x,) = call("max")[1]
    with pytest.raises((TypeError, ValueError), match="kernel_size must be an int or a pair"):
        ours.max_pool2d(x, size)
    with pytest.raises((TypeError, ValueError), match="output_size must be an int or a pair"):
        ours.adaptive_avg_pool2d(x, size)
