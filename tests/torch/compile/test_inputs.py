"""A graph's inputs that arrive in another layout than it was compiled for."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from autotune.torch.compile.inputs import as_saved


@pytest.mark.parametrize("dynamic", [False, True])
def test_saved_tensors_may_be_offloaded(dynamic, device):
    model = nn.Sequential(nn.Conv3d(4, 8, 1), nn.GroupNorm(2, 8), nn.Conv3d(8, 4, 3))
    model, x = model.to(device, torch.float64), torch.randn(2, 4, 5, 6, 7).to(device, torch.float64)

    def gradients(call, offloads):
        # Pinned copies come back in the default layout.
        with torch.autograd.graph.save_on_cpu(pin_memory=offloads):
            y = call(x)
        return torch.autograd.grad(y.square().sum(), model.parameters())

    fast = torch.compile(model, backend="autotune", dynamic=dynamic)
    for offloads in True, False, True:
        assert_close(gradients(fast, offloads), gradients(model, offloads))


@pytest.mark.parametrize("strides", [(1, 2), (8, 1), (0, 1), (0, 0)])
def test_a_saved_tensor_gets_its_strides_back(strides):
    saved = torch.arange(16.0).as_strided((2, 3), strides)
    assert_close(as_saved(saved.contiguous(), (2, 3), strides), saved, check_stride=True)
    assert as_saved(saved, (2, 3), strides) is saved


def test_a_saved_tensor_of_another_shape_is_refused():
    with pytest.raises(AssertionError, match="expected size"):
        as_saved(torch.ones(1, 3), (2, 3), (3, 1))
