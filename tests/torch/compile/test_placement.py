"""Which layers stay with PyTorch, and how races and pins decide that."""

import dataclasses
import tomllib

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import autotune
from autotune.backends import open_backend
from autotune.catalogue import Case
from autotune.dispatch import dispatched_ops, forget_choices, store_race, stored_race
from autotune.plugins import conv
from autotune.store import Race, shipped_store, user_store
from autotune.torch import explain
from autotune.torch.compile import placement
from autotune.tuning.races import race
from examples.pytorch import models

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
TUNING = {"max_autotune": True, "autotune.trials": 1}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def block(device):
    model = models.randomised(nn.Sequential(models.conv_norm(4, 4, 3, activation=nn.ReLU)))
    parts = model.eval(), torch.randn(2, 4, 4, 4)
    return [part.to(device, memory_format=torch.channels_last) for part in parts]


@pytest.fixture
def tuned(tmp_path):
    """A convolution that has been recorded and tuned on the CPU."""
    with autotune.record(tmp_path / "one.toml"):
        conv.conv2d(torch.ones(1, 4, 4, 4), torch.ones(4, 3, 3, 4))
    (choice,) = autotune.tune(catalog=tmp_path / "one.toml", trials=1, device="cpu")
    return dispatched_ops[choice.op], choice


def test_races_and_shipped_results_decide_unless_a_pin_does(tuned, monkeypatch, tmp_path):
    (op, choice), cpu = tuned, open_backend("cpu").device
    known, unknown = (dataclasses.replace(cpu, architecture=x) for x in ("sm_90", "sm_80"))
    with shipped_store().update(known):
        pass
    assert "no results ship for sm_80" in placement.reason_to_stay(choice, unknown, True)
    assert placement.reason_to_stay(choice, unknown, False) is None
    assert placement.reason_to_stay(choice, known, True) is None

    def raced(device, time_us):
        with user_store().update(device) as results:
            results.entries = user_store().read(cpu).entries
        store_race(op, choice.problem, device, Race("", time_us, pytorch_us=2))
        return placement.reason_to_stay(choice, device, True), placement.placement_key([])

    (lost, first_key), (won, second_key) = raced(known, 3), raced(unknown, 1)
    assert (lost, won) == ("PyTorch won the race: 2.0 µs against 3.0", None)
    assert first_key != second_key
    sliced, larger = (
        dataclasses.replace(choice.problem, **x) for x in ({"y_pitch": 8}, {"batch": 2})
    )
    assert stored_race(op, sliced, known).pytorch_won
    assert stored_race(op, larger, known) is None

    (pin := tmp_path / "pin.json").write_bytes(user_store().path(unknown).read_bytes())
    assert "won the race" in raced(unknown, 3)[0]
    monkeypatch.setenv("AUTOTUNE_PIN", str(pin))
    forget_choices()
    assert placement.reason_to_stay(choice, unknown, True) is None


def test_a_race_is_kept_with_the_entry_and_run_once(tuned):
    (op, choice), cpu = tuned, open_backend("cpu")
    verdicts = []
    for _ in range(2):
        race(cpu, [Case("layer", op, choice.problem)])
        verdicts.append(stored_race(op, choice.problem, cpu.device))
    assert verdicts[0] == verdicts[1]
    assert verdicts[0].config == str(choice.config)
    assert min(verdicts[0].time_us, verdicts[0].pytorch_us) > 0


def test_max_autotune_tunes_each_layer_and_on_a_gpu_races_it(backend, device):
    model, x = block(device)
    assert_close(torch.compile(model, backend="autotune", options=TUNING)(x), model(x), **CLOSE)
    (entry,) = user_store().read(backend.device).entries
    assert bool(entry.race) == (device == "cuda")
    (row,) = explain(model, x)
    assert row.origin == "user" or entry.race.pytorch_won


def test_determinism_forbids_tuning(request):
    model, x = block("cpu")
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    assert_close(torch.compile(model, backend="autotune", options=TUNING)(x), model(x), **CLOSE)
    assert not user_store().files()


def test_a_bad_pin_stops_the_compile(monkeypatch, tmp_path):
    model, x = block("cpu")
    monkeypatch.setenv("AUTOTUNE_PIN", str(tmp_path / "missing.json"))
    with pytest.raises(RuntimeError, match=r"missing\.json"):
        torch.compile(model, backend="autotune")(x)


@pytest.mark.parametrize(
    "mode", ["default", pytest.param("reduce-overhead", marks=pytest.mark.gpu)]
)
def test_a_layer_that_stays_is_still_recorded(mode, monkeypatch, request, tmp_path):
    monkeypatch.setattr(placement, "reason_to_stay", lambda *_: "it lost")
    monkeypatch.setattr(placement, "placement_key", lambda _: "all have lost")
    model, x = block("cpu" if mode == "default" else request.getfixturevalue("gpu").name)
    assert (explain(model, x)[0].name, explain(model, x)[0].reason) == ("0.0", "it lost")
    fast = torch.compile(model, backend="autotune", mode=mode, dynamic=True)
    with autotune.record(tmp_path / "model.toml"):
        assert_close(fast(x), model(x), **CLOSE)
    (row,) = tomllib.loads((tmp_path / "model.toml").read_text())["problem"]
    assert (row["layers"], row["batch"], row["activation"]) == (["0.0"], 2, "relu")
    for _ in range(2):
        assert_close(fast(x), model(x), **CLOSE)
