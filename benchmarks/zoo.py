"""The networks that the benchmarks run, with random weights."""

import runpy
from pathlib import Path

import torch
from torch import nn

MODELS = runpy.run_path(str(Path(__file__).parents[1] / "examples/pytorch/models.py"))


def network(name):
    """The model, and one input's shape.

    Its norms have the statistics of noise. With the initial ones, some outputs would vanish.
    """
    torch.manual_seed(0)
    shape = 3, 224, 224
    if name == "unet":
        model = MODELS["UNet"]()
    elif name == "detector":
        model, shape = Detector(), (3, 640, 640)
    elif name.startswith("layers:"):  # They are so small that only the host's time counts.
        count, shape = int(name.removeprefix("layers:")), (32, 8, 8)
        model = nn.Sequential(*(unit(32, 32, 3, activation=nn.ReLU) for _ in range(count)))
    elif name.startswith("timm:"):
        import timm

        model = timm.create_model(name.removeprefix("timm:"))
    else:
        import torchvision

        model = torchvision.models.get_model(name)
    with torch.no_grad():
        torch.optim.swa_utils.update_bn([torch.randn(4, *shape)], model)
    return model, shape


def unit(inputs, outputs, kernel=1, stride=1, activation=nn.SiLU):
    return MODELS["conv_norm"](inputs, outputs, kernel, stride, activation=activation)


class SplitBlock(nn.Module):
    """Half of the channels pass through a chain of blocks, and every stage's result is kept."""

    def __init__(self, inputs, outputs, depth=1, has_skips=False):
        super().__init__()
        half = outputs // 2
        self.first, self.last = unit(inputs, outputs), unit((2 + depth) * half, outputs)
        blocks = (nn.Sequential(unit(half, half, 3), unit(half, half, 3)) for _ in range(depth))
        self.blocks, self.has_skips = nn.ModuleList(blocks), has_skips

    def forward(self, x):
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            y = block(parts[-1])
            parts.append(parts[-1] + y if self.has_skips else y)
        return self.last(torch.cat(parts, 1))


class PoolingPyramid(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first, self.last = unit(channels, channels // 2), unit(2 * channels, channels)
        self.pool = nn.MaxPool2d(5, 1, 2)

    def forward(self, x):
        levels = [self.first(x)]
        for _ in range(3):
            levels.append(self.pool(levels[-1]))
        return self.last(torch.cat(levels, 1))


class Detector(nn.Module):
    """The shape of YOLOv8-s. It gives the boxes and the scores of all three scales together."""

    def __init__(self, classes=80):
        super().__init__()

        def stage(width, depth):
            return nn.Sequential(
                unit(width // 2, width, 3, 2), SplitBlock(width, width, depth, True)
            )

        def head(inputs, width, outputs):
            last = nn.Conv2d(width, outputs, 1)
            return nn.Sequential(unit(inputs, width, 3), unit(width, width, 3), last)

        self.fine = nn.Sequential(unit(3, 32, 3, 2), stage(64, 1), stage(128, 2))
        self.middle = stage(256, 2)
        self.coarse = nn.Sequential(stage(512, 1), PoolingPyramid(512))
        self.upsample = nn.Upsample(scale_factor=2)
        self.up = nn.ModuleList([SplitBlock(768, 256), SplitBlock(384, 128)])
        self.shrink = nn.ModuleList(unit(width, width, 3, 2) for width in (128, 256))
        self.down = nn.ModuleList([SplitBlock(384, 256), SplitBlock(768, 512)])
        self.boxes = nn.ModuleList(head(width, 64, 64) for width in (128, 256, 512))
        self.scores = nn.ModuleList(head(width, 128, classes) for width in (128, 256, 512))

    def forward(self, x):
        fine = self.fine(x)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.up[0](torch.cat([self.upsample(coarse), middle], 1))
        fine = self.up[1](torch.cat([self.upsample(middle), fine], 1))
        middle = self.down[0](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.down[1](torch.cat([self.shrink[1](middle), coarse], 1))
        scales = zip((fine, middle, coarse), self.boxes, self.scores, strict=True)
        return torch.cat([torch.cat([b(y), s(y)], 1).flatten(2) for y, b, s in scales], 2)
