from types import SimpleNamespace

import pytest

from autotune.tuning import backlog, problem, scheduler, tuner
from tests.tuning.fake_evaluator import FakeEvaluator


@pytest.fixture
def evaluator(monkeypatch):
    evaluator = FakeEvaluator()
    monkeypatch.setattr(tuner, "Evaluator", lambda *args: evaluator)
    for module in (backlog, problem, scheduler, tuner):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: evaluator.now))
    return evaluator
