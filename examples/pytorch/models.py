"""ResNet-50, MobileNetV2, VGG-16 and U-Net, with random weights. `shrink` divides the channels."""

from itertools import pairwise

import torch
from torch import nn


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.conv1, self.bn1 = conv_norm(inputs, width, 1)
        self.conv2, self.bn2 = conv_norm(width, width, 3, stride)
        self.conv3, self.bn3 = conv_norm(width, 4 * width, 1)
        self.relu = nn.ReLU(inplace=True)
        reshapes = stride > 1 or inputs != 4 * width
        self.downsample = conv_norm(inputs, 4 * width, 1, stride) if reshapes else None

    def forward(self, x):
        out = self.relu(self.bn1(self.conv1(x)))
        out = self.relu(self.bn2(self.conv2(out)))
        out = self.bn3(self.conv3(out))
        identity = x if self.downsample is None else self.downsample(x)
        out += identity
        return self.relu(out)


class InvertedResidual(nn.Module):
    def __init__(self, inputs, outputs, stride, expansion):
        super().__init__()
        hidden = inputs * expansion
        self.layers = nn.Sequential(
            *([conv_norm(inputs, hidden, 1, activation=nn.ReLU6)] if expansion > 1 else []),
            conv_norm(hidden, hidden, 3, stride, groups=hidden, activation=nn.ReLU6),
            *conv_norm(hidden, outputs, 1),
        )
        self.has_shortcut = stride == 1 and inputs == outputs

    def forward(self, x):
        return x + self.layers(x) if self.has_shortcut else self.layers(x)


class UNet(nn.Module):
    def __init__(self, widths=(32, 64, 128, 256, 512)):
        super().__init__()
        self.down = nn.ModuleList(double_conv(*pair) for pair in pairwise((3, *widths)))
        steps = list(pairwise(widths[::-1]))
        self.upsample = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, 2) for pair in steps)
        self.up = nn.ModuleList(double_conv(2 * width, width) for _, width in steps)
        self.pool = nn.MaxPool2d(2)
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        skips = []
        for level in self.down[:-1]:
            skips.append(level(x))
            x = self.pool(skips[-1])
        x = self.down[-1](x)
        for upsample, level in zip(self.upsample, self.up, strict=True):
            x = level(torch.cat([skips.pop(), upsample(x)], 1))
        return self.head(x)


class Classifier(nn.Module):
    def __init__(self, features, pooled_size, *head):
        super().__init__()
        self.features = nn.Sequential(*features)
        self.pool = nn.AdaptiveAvgPool2d(pooled_size)
        self.head = nn.Sequential(*head)

    def forward(self, x):
        return self.head(torch.flatten(self.pool(self.features(x)), 1))


def conv_norm(inputs, outputs, kernel, stride=1, groups=1, activation=None):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    rest = [activation(inplace=True)] if activation else []
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *rest)


def double_conv(inputs, outputs):
    layers = (conv_norm(channels, outputs, 3, activation=nn.ReLU) for channels in (inputs, outputs))
    return nn.Sequential(*layers)


def resnet50(shrink=1, depths=(3, 4, 6, 3)):
    channels = 64 // shrink
    features = [conv_norm(3, channels, 7, 2, activation=nn.ReLU), nn.MaxPool2d(3, 2, 1)]
    for stage, depth in enumerate(depths):
        width = (64 << stage) // shrink
        for block in range(depth):
            features.append(Bottleneck(channels, width, 2 if stage and not block else 1))
            channels = 4 * width
    return randomised(Classifier(features, 1, nn.Linear(channels, 1000)))


def mobilenet_v2(shrink=1, depths=(1, 2, 3, 4, 3, 3, 1)):
    channels = 32 // shrink
    features = [conv_norm(3, channels, 3, 2, activation=nn.ReLU6)]
    stages = zip((16, 24, 32, 64, 96, 160, 320), (1, 2, 2, 2, 1, 2, 1), depths, strict=False)
    for stage, (width, stride, depth) in enumerate(stages):
        for block in range(depth):
            options = 1 if block else stride, 6 if stage else 1
            features.append(InvertedResidual(channels, width // shrink, *options))
            channels = width // shrink
    features.append(conv_norm(channels, 1280 // shrink, 1, activation=nn.ReLU6))
    return randomised(Classifier(features, 1, nn.Dropout(0.2), nn.Linear(1280 // shrink, 1000)))


def vgg16(shrink=1, depths=(2, 2, 3, 3, 3)):
    channels, features, head = 3, [], []
    for width, depth in zip((64, 128, 256, 512, 512), depths, strict=False):
        for _ in range(depth):
            features += [nn.Conv2d(channels, width // shrink, 3, padding=1), nn.ReLU(inplace=True)]
            channels = width // shrink
        features.append(nn.MaxPool2d(2))
    hidden = 4096 // shrink
    for inputs in (channels * 7 * 7, hidden):
        head += [nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Dropout()]
    return randomised(Classifier(features, 7, *head, nn.Linear(hidden, 1000)))


@torch.no_grad()
def randomised(model):
    """Weights that keep a signal alive to the last layer, and batch norms that all differ."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, nn.BatchNorm2d):
            layer.weight.uniform_(0.5, 1)
            layer.bias.normal_(0, 0.1)
            layer.running_mean.normal_(0, 0.1)
            layer.running_var.uniform_(0.5, 1.5)
    return model
