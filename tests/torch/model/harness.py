"""The network that these tests accelerate."""

import functools

import torch
from torch import nn

from examples.pytorch.models import conv_norm, randomised

assert_close = functools.partial(torch.testing.assert_close, rtol=1e-5, atol=2e-5)


def network():
    return randomised(conv_norm(4, 4, 3, activation=nn.ReLU)).eval()
