from types import SimpleNamespace

import pytest

from autotune.tuning import job, problem, run, schedule
from tests.tuning.fake_evaluator import FakeEvaluator


@pytest.fixture
def evaluator(monkeypatch):
    evaluator = FakeEvaluator()
    monkeypatch.setattr(job, "Evaluator", lambda *args: evaluator)
    for module in (run, problem, schedule):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: evaluator.now))
    return evaluator
