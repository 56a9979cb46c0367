"""A layer for the tests that need a kernel in their graph, and no particular one."""

import torch
from torch.nn import functional

WEIGHT = torch.randn(4, 4, 3, 3, generator=torch.Generator().manual_seed(0)) / 6


def conv(x):
    return functional.conv2d(x, WEIGHT, padding=1)
