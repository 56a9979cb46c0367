from types import SimpleNamespace

import pytest

from autotune.tuning import job, problem, run, schedule
from tests.tuning.search.fake_lab import FakeLab


@pytest.fixture
def lab(monkeypatch):
    lab = FakeLab()
    monkeypatch.setattr(job, "Lab", lambda *args: lab)
    for module in (run, problem, schedule):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: lab.now))
    return lab
