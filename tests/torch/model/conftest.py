import pytest


@pytest.fixture
def x():
    import torch

    return torch.randn(2, 4, 5, 6)


@pytest.fixture(autouse=True)
def no_gradients():
    import torch

    with torch.no_grad():
        yield
