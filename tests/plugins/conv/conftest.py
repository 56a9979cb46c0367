import pytest

from autotune.dispatch import forget_choices, prepared
from autotune.dispatch.choice import Choice


@pytest.fixture
def force(monkeypatch):
    """Makes the public functions launch a given config, or `pick(op, problem, device)`."""

    def use(pick):
        def choose(op, problem, device, build):
            config = pick(op, problem, device) if callable(pick) else pick
            return Choice(op.name, problem, device.name, config, "default", "forced")

        forget_choices()
        monkeypatch.setattr(prepared, "choose", choose)
        monkeypatch.setattr(prepared, "substitute", lambda *_: None)

    return use


@pytest.fixture
def sm_90(gpu):
    if gpu.device.capability != 90:
        pytest.skip("wgmma needs sm_90")
    return gpu
