from types import SimpleNamespace

import pytest

from autotune.tuning import company, job, problem, run, schedule
from tests.tuning.search.fake_lab import FakeLab


@pytest.fixture
def lab(monkeypatch):
    lab = FakeLab()
    monkeypatch.setattr(job, "Lab", lambda *args: lab)
    monkeypatch.setattr(company, "_processes", lambda backend: 0)
    for module in (run, problem, schedule):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: lab.now))
    return lab
