import copy
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from autotune.torch import accelerate, skipped_layers
from examples.pytorch import models

SMALL = {
    "resnet50": lambda: models.resnet50(shrink=8, depths=(2, 1)),
    "mobilenet_v2": lambda: models.mobilenet_v2(shrink=4, depths=(1, 2)),
    "vgg16": lambda: models.vgg16(shrink=16, depths=(2, 2)),
}


def tiny_resnet(device):
    stem = models.conv_norm(3, 8, 3, activation=nn.ReLU)
    features = [stem, nn.MaxPool2d(2), models.Bottleneck(8, 2, 1)]
    return models.randomised(models.Classifier(features, 1, nn.Linear(8, 10))).to(device)


def images(device, side=32):
    return torch.randn(2, 3, side, side, device=device).to(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("resnet50", 25_557_032), ("mobilenet_v2", 3_504_872), ("vgg16", 138_357_544)],
)
def test_the_full_networks_have_their_known_sizes(name, parameters):
    with torch.device("meta"):
        assert sum(p.numel() for p in getattr(models, name)().parameters()) == parameters


@pytest.mark.parametrize("name", SMALL)
@torch.no_grad()
def test_inference_is_one_kernel_for_each_convolution(name, device, ops_run):
    model, x = SMALL[name]().to(device, memory_format=torch.channels_last).eval(), images(device)
    fast = accelerate(model)
    assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)
    assert not skipped_layers(fast)

    ours, theirs = ops_run(fast, x), ops_run(model, x)
    assert ours["conv2d"] == theirs["convolution"]
    assert not [op for op in ours if re.search("convolution|copy", op)]


@pytest.mark.parametrize("name", SMALL)
@torch.no_grad()
def test_the_full_networks_give_pytorchs_outputs(name, gpu):
    with torch.device("cuda"):  # VGG's weights take the CPU seconds to draw
        model, x = getattr(models, name)().eval(), images("cuda", 224)
    expected = model(x)
    assert_close(accelerate(model)(x), expected, rtol=0, atol=1e-4 * expected.abs().max().item())


def test_training_follows_pytorchs_losses(device, ops_run):
    stem = models.conv_norm(3, 8, 3, activation=nn.ReLU)
    features = [stem, nn.MaxPool2d(2), nn.Conv2d(8, 8, 1), nn.ReLU(inplace=True)]
    model, x = models.Classifier(features, 1, nn.Linear(8, 10)).to(device), images(device, 8)
    fast, labels = accelerate(copy.deepcopy(model)), torch.tensor([3, 7], device=device)

    def losses(network):
        optimiser = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9)
        for _ in range(20):
            optimiser.zero_grad()
            loss = functional.cross_entropy(network(x), labels)
            loss.backward()
            optimiser.step()
            yield loss.item()

    expected = list(losses(model))
    assert expected[-1] < expected[0] / 2
    assert list(losses(fast)) == pytest.approx(expected, rel=2e-3)
    assert not [op for op in ops_run(lambda: fast(x).sum().backward()) if "convolution" in op]


@pytest.mark.parametrize("training", [True, False])
def test_an_accelerated_model_compiles_into_one_graph(training, device):
    model, x = tiny_resnet(device).train(training), images(device)
    fast = torch.compile(accelerate(model), fullgraph=True, backend="aot_eager")
    with torch.set_grad_enabled(training):
        assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_a_cuda_graph_replays_with_the_weights_of_the_moment(gpu):
    model, x = tiny_resnet("cuda").eval(), images("cuda")
    fast, graph = accelerate(model), torch.cuda.CUDAGraph()
    fast(x)
    with torch.cuda.graph(graph):
        y = fast(x)
    models.randomised(model)
    x.normal_()
    graph.replay()
    assert_close(y, model(x), rtol=1e-4, atol=1e-4)


def test_the_example_records_tunes_and_compares():
    script = Path(models.__file__).with_name("resnet50.py")
    printed = subprocess.check_output(
        [sys.executable, script, "--small", "--trials=1", "--device=cpu"],
        text=True,
    )
    assert "Tuned 6 problems" in printed
    assert float(re.search(r"largest output: (\S+)", printed)[1]) < 1e-4
