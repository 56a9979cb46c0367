"""Whole runs, on a make-believe lab whose times are a formula and whose clock is its own."""

import contextlib
import dataclasses
import math
import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from autotune import Algorithm, Config, Device, Launch, Op, Plan, Signature, Source, Tensor, require
from autotune.catalogue import Case
from autotune.contract import AutotuneError
from autotune.store import Peaks, shipped_store, user_store
from autotune.tuning import candidates, company, job, problem, run, schedule
from autotune.tuning.search.studies import load_studies
from autotune.tuning.settings import Sampler, Settings
from autotune.tuning.timing import Timing
from autotune.tuning.trial import Outcome, Trial

GPU = Device("Make-believe", "sm_90", 4, 90, 2**16, 2**20)
SPACE = {"a": tuple(range(1, 13)), "b": tuple(range(1, 13)), "unused": (0, 1)}
DEFAULTS = [Config("only", a=2, b=2), Config("only", a=12), Config("only", a=3, b=1)]
BEST = (7, 5)


@dataclass(frozen=True)
class Sized:
    size: int = 8


@dataclass(frozen=True)
class Typed(Sized):
    dtype: str = "float32"


def make_op(text="// a kernel", space=SPACE):
    source = Source(Path(__file__), (1, text))

    def plan(problem, device, a, b, **others):
        require(a != 12, "a is too large")
        return Plan([Launch(source.kernel("copy"), 1, 1, (a, b))])

    def tensors(problem):
        return Signature({"x": Tensor((problem.size,), "float32")}, {"y": Tensor((1,), "float32")})

    algorithms = {"only": Algorithm(plan, space)}
    return Op("copy", Sized, tensors, lambda _, x: x[:1], algorithms, default=lambda *_: DEFAULTS)


OP = make_op()


def point(config):
    fields = config if isinstance(config, dict) else config.params
    return fields["a"], fields["b"]


class FakeLab:
    """Each measurement takes a second. The dicts and sets override what a point does."""

    def __init__(self):
        self.compilers = SimpleNamespace(width=16)
        self.versions = {}
        self.now, self.interrupt_at = 0.0, math.inf
        self.lucky, self.true, self.wrong, self.crashes_in_final = {}, {}, set(), set()

    def tune(self, *cases, device=GPU, **settings):
        self.backend = SimpleNamespace(device=device, name="cuda:0", versions=self.versions.copy)
        self.measured, self.prepared, self.races = [], [], []
        cases = cases or [Case("case", OP, Sized())]
        tuned = list(run.tune_cases(self.backend, cases, Settings(**settings)))
        return tuned if len(cases) > 1 else tuned[0]

    def time_us(self, at):
        return self.true.get(at, 10 + 20 * sum(abs(math.log(x / y)) for x, y in zip(at, BEST)))  # noqa: B905

    def prepare(self, *plans):
        self.prepared += [plan.launches[0].args for plan in plans]

    def try_all(self, plans, slow_us):
        for config in plans:
            if len(self.measured) == self.interrupt_at:
                raise KeyboardInterrupt
            self.now += 1
            self.measured.append(at := point(config))
            if at in self.wrong:
                yield Trial(config, Outcome.WRONG, reason="y[0] is off")
            else:
                yield Trial(config, Outcome.PASSED, Timing(self.lucky.get(at, self.time_us(at)), 0))

    def race(self, entrants):
        self.races.append(points := [plan.launches[0].args for plan, _ in entrants])
        if self.crashes_in_final & set(points):
            raise AutotuneError("illegal address")
        return [Timing(self.time_us(at), 0.1) for at in points]

    def measure_peaks(self):
        return Peaks(1.0, 1.0)

    def __enter__(self):
        return self

    def _nothing(self, *args):
        pass

    starting = staticmethod(contextlib.nullcontext)
    require_room = begin = second_look = __exit__ = _nothing


@pytest.fixture
def lab(monkeypatch):
    lab = FakeLab()
    monkeypatch.setattr(job, "Lab", lambda *args: lab)
    monkeypatch.setattr(company, "_processes", lambda backend: 0)
    for module in (run, problem, schedule):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: lab.now))
    return lab


def points(tuned):
    return [point(trial.config) for trial in tuned.trials]


def test_accepted_defaults_come_first_and_equal_plans_are_one_candidate(lab):
    tuned = lab.tune(sampler=Sampler.GRID)
    assert lab.measured[:2] == [(2, 2), (3, 1)]
    assert len(lab.measured) == len(set(lab.measured)) == 11 * 12
    assert point(tuned.entry.config) == BEST
    assert tuned.entry.default_time_us == pytest.approx(lab.time_us((2, 2)), abs=1e-3)


def test_a_long_list_of_defaults_does_not_eat_the_budget(lab):
    op = dataclasses.replace(OP, default=lambda *_: OP.configs())
    lab.tune(Case("case", op, Sized()), trials=12)
    assert lab.measured[:8] == [(1, b) for b in range(1, 9)]
    assert any(a != 1 for a, _ in lab.measured)


@pytest.mark.parametrize("default", [lambda *_: ["only"], lambda *_: DEFAULTS[0], lambda: DEFAULTS])
def test_a_faulty_default_fails_only_its_problem(lab, default):
    faulty = Case("faulty", dataclasses.replace(OP, default=default), Sized(1))
    failed, sound = lab.tune(faulty, Case("sound", OP, Sized()), trials=2)
    assert "TypeError" in failed.failure
    assert sound.entry


@pytest.mark.parametrize("hook", ["check", "work"])
def test_a_hook_that_returns_a_bare_number_fails_only_its_problem(lab, hook):
    faulty = dataclasses.replace(OP, name="faulty", **{hook: lambda problem: 2})
    bad, good = lab.tune(Case("bad", faulty, Sized()), Case("good", OP, Sized()), trials=1)
    assert f"{hook} must return a" in bad.failure
    assert good.entry


def test_tensors_that_are_no_signature_fail_only_their_problem(lab):
    faulty = Case("faulty", dataclasses.replace(OP, tensors=lambda _: None), Sized(1))
    failed, sound = lab.tune(faulty, Case("sound", OP, Sized()), trials=2)
    assert "Signature" in failed.failure
    assert not failed.study
    assert sound.entry


def test_the_default_budget_grows_with_the_space():
    assert [Settings().budget(GPU, size) for size in (100, 400, 10**6)] == [64, 80, 88]


def test_compiling_runs_ahead_on_a_gpu_and_never_on_the_cpu(lab):
    lab.tune(trials=24)
    assert set(lab.prepared) > set(lab.measured)
    lab.tune(trials=24, device=dataclasses.replace(GPU, architecture="x86_64"))
    assert len(lab.measured) == 24
    assert not lab.prepared


def test_batches_grow_with_the_study(lab, monkeypatch):
    sizes, try_all = [], lab.try_all
    monkeypatch.setattr(lab, "try_all", lambda p, slow: sizes.append(len(p)) or try_all(p, slow))
    lab.tune(trials=96)
    assert [size for size in sizes if size] == [4] * 8 + [8, 8, 12, 12, 16, 8]


def test_the_stored_time_is_the_fresh_one_and_a_lucky_candidate_loses(lab):
    lab.lucky = {(3, 1): 1.0, BEST: 9.0}
    entry = lab.tune(sampler=Sampler.GRID).entry
    assert (point(entry.config), entry.time_us, entry.spread_us) == (BEST, 10.0, 0.1)


@pytest.mark.parametrize(("challenger_us", "winner"), [(9.85, BEST), (9.7, (3, 1))])
def test_the_stored_config_yields_only_to_more_than_the_noise(lab, challenger_us, winner):
    lab.tune(sampler=Sampler.GRID)
    lab.true = {(3, 1): challenger_us}
    assert point(lab.tune(trials=6, force=True).entry.config) == winner
    assert {BEST, (2, 2), (3, 1)} <= set(lab.races[-1])


def test_the_stored_config_is_in_the_final_whatever_the_budget(lab):
    lab.tune(sampler=Sampler.GRID)
    assert point(lab.tune(trials=1, force=True).entry.config) == BEST


def test_a_finalist_that_crashes_gives_up_its_place(lab):
    lab.crashes_in_final = {BEST}
    tuned = lab.tune(sampler=Sampler.GRID)
    assert point(tuned.entry.config) == (8, 5)
    assert len(lab.races[-1]) > 1
    [study] = load_studies(user_store())
    [failed] = [trial for trial in study.trials if not trial.timing]
    assert (point(failed.config), failed.reason) == (BEST, "in the final: illegal address")


def test_an_interrupted_run_resumes_and_measures_only_its_finalists_again(lab):
    lab.interrupt_at = 14
    with pytest.raises(KeyboardInterrupt):
        lab.tune(trials=30)
    before, lab.interrupt_at = lab.measured, math.inf
    tuned = lab.tune(trials=30)
    assert (tuned.resumed, points(tuned)[:14]) == (14, before)
    assert len(set(points(tuned))) == 30
    assert set(lab.measured) & set(before) <= set(lab.races[-1])


def test_an_earlier_pass_is_checked_again_before_it_can_win(lab):
    winner = point(lab.tune(trials=40).entry.config)
    lab.wrong = {winner}
    assert point(lab.tune(trials=41).entry.config) != winner


def test_a_winner_that_has_since_failed_is_not_called_tuned(lab):
    lab.tune(trials=2)
    lab.wrong = {(2, 2), (3, 1)}
    assert not lab.tune(trials=2, force=True).entry
    assert "y[0] is off" in lab.tune(trials=2).failure


def test_clearing_the_studies_in_mid_search_loses_no_winner(lab, monkeypatch):
    def clearing(plans, slow_us):
        shutil.rmtree(user_store().studies(GPU), ignore_errors=True)
        return try_all(plans, slow_us)

    try_all = lab.try_all
    monkeypatch.setattr(lab, "try_all", clearing)
    assert len(lab.tune(trials=40).trials) == 40
    assert len(user_store().read(GPU).entries) == 1
    assert not load_studies(user_store())


def test_only_a_larger_budget_or_force_reopens_a_current_problem(lab):
    first = lab.tune(trials=10)
    for settings in ({}, {"trials": 10}, {"trials": 5}):
        assert lab.tune(**settings).skipped
        assert not lab.measured
    longer = lab.tune(trials=20)
    assert (points(longer)[:10], len(longer.trials)) == (points(first), 20)
    forced = lab.tune(trials=12, force=True)
    assert (forced.resumed, len(lab.measured)) == (0, 12)
    lab.tune(sampler=Sampler.GRID)
    assert lab.tune(trials=10_000).skipped


def test_new_source_or_another_device_starts_a_new_study_from_the_old_winner(lab):
    lab.tune(sampler=Sampler.GRID)
    edited = lab.tune(Case("case", make_op("// edited"), Sized()), trials=4)
    moved = lab.tune(trials=4, device=dataclasses.replace(GPU, name="Another"))
    for tuned in (edited, moved):
        assert (tuned.skipped, tuned.resumed, point(tuned.entry.config)) == (False, 0, BEST)


def test_editing_an_algorithm_that_lost_reopens_the_problem_and_a_new_driver_does_not(lab):
    def with_loser(text):
        loser = make_op(text, {"a": (1,), "b": (1,)}).algorithms["only"]
        op = dataclasses.replace(OP, algorithms={**OP.algorithms, "loser": loser})
        return Case("case", op, Sized())

    assert lab.tune(with_loser("// old"), trials=8).entry.config["algorithm"] == "only"
    lab.versions = {"driver": "new"}
    assert lab.tune(with_loser("// old"), trials=8).skipped
    assert not lab.tune(with_loser("// new"), trials=8).skipped
    lab.versions = {"driver": "newer"}
    assert lab.tune(with_loser("// new"), trials=9).resumed == 0


def test_an_algorithm_that_is_far_behind_waits_until_late_in_the_study(lab):
    slow = make_op(space={"a": (5000,), "b": tuple(range(1, 99))}).algorithms["only"]
    op = dataclasses.replace(
        OP,
        algorithms={**OP.algorithms, "slow": slow},
        default=lambda *_: [*DEFAULTS, *(Config("only", a=a) for a in (4, 5, 6)), Config("slow")],
    )
    lab.tune(Case("case", op, Sized()), trials=40)
    assert [at for at in lab.measured if at[0] == 5000] == [(5000, 1)]
    assert len(lab.tune(Case("case", op, Sized()), trials=140).trials) == 140


def test_a_shipped_winner_is_tuned_again_here_and_stays_unless_it_is_beaten(lab):
    lab.tune(sampler=Sampler.GRID)
    user_store().folder.rename(shipped_store().folder)
    lab.true = {(3, 1): 9.9}
    tuned = lab.tune(trials=4)
    assert (tuned.skipped, lab.measured[:3]) == (False, [(2, 2), BEST, (3, 1)])
    assert point(tuned.entry.config) == BEST


def test_another_device_s_winner_is_tried_however_short_the_time(lab):
    lab.tune(sampler=Sampler.GRID)
    tuned = lab.tune(time=0.5, device=dataclasses.replace(GPU, name="Another"))
    assert point(tuned.entry.config) == BEST


def test_the_winner_in_another_dtype_follows_the_default(lab):
    op = dataclasses.replace(OP, problem=Typed)
    lab.tune(Case("half", op, Typed(dtype="float16")), sampler=Sampler.GRID)
    lab.tune(Case("brain", op, Typed(dtype="bfloat16")), trials=2)
    assert lab.measured == [(2, 2), BEST]


def test_a_study_in_which_nothing_passed_is_not_resumed(lab):
    lab.wrong = {(2, 2), (3, 1)}
    assert "y[0] is off" in lab.tune(trials=2).failure
    lab.wrong = set()
    assert lab.tune(trials=2).entry


def test_the_nearest_problems_winners_follow_the_defaults(lab):
    for size, best in ((1000, (9, 9)), (10, (4, 11))):
        lab.true = {best: 1.0}
        lab.tune(Case(f"size {size}", OP, Sized(size)), sampler=Sampler.GRID)
    lab.tune(trials=8)
    assert lab.measured[:4] == [(2, 2), (3, 1), (4, 11), (9, 9)]


def test_problems_share_the_clock_and_late_ones_are_left(lab):
    cases = [Case(f"size {size}", OP, Sized(size)) for size in (1, 2, 3)]
    assert [len(tuned.trials) for tuned in lab.tune(*cases, time=30)] == [11, 9, 10]
    assert all(tuned.skipped for tuned in lab.tune(*cases, trials=9))
    assert [(t.resumed, len(t.trials)) for t in lab.tune(*cases)] == [(11, 64), (9, 64), (10, 64)]
    assert all(tuned.skipped for tuned in lab.tune(*cases))
    [only] = lab.tune(*cases, time=0.5, force=True)
    assert only.entry


def test_a_recorded_workload_is_tuned_costliest_first(lab):
    sizes_and_counts = {"rare": (8, 1), "frequent": (8, 100), "large": (10**6, 2)}
    cases = [Case(id, OP, Sized(size + n), count=n) for id, (size, n) in sizes_and_counts.items()]
    assert [tuned.case.id for tuned in lab.tune(*cases, trials=1)] == ["large", "frequent", "rare"]


def test_a_huge_space_is_sampled_and_the_search_still_reaches_beyond_the_sample(lab, monkeypatch):
    monkeypatch.setattr(candidates, "_SAMPLE", 300)
    case = Case("case", make_op(space=dict.fromkeys("ab", range(1, 1001))), Sized())
    sample = candidates.Candidates(case, GPU, timeout=60)
    assert len(sample) == 300
    assert BEST not in map(point, sample.configs)
    lab.tune(case, trials=30)
    tuned = lab.tune(case, trials=80)
    assert (tuned.resumed, point(tuned.entry.config)) == (30, BEST)


def test_optuna_and_the_report_can_read_a_study(lab):
    lab.wrong = {(3, 1)}
    tuned = lab.tune(Case("../a name/é", OP, Sized()), trials=12)
    [study] = load_studies(user_store())
    assert (study.id, study.op, study.problem) == ("../a name/é", "copy", {"size": 8})
    assert (study.device, study.candidates, study.trials) == (GPU, 132, tuned.trials)
    assert study.rejections == {"only: a is too large": 24}
    assert study.path.parent == user_store().studies(GPU, "copy")

    storage = JournalStorage(JournalFileBackend(str(study.path)))
    opened = optuna.load_study(study_name=None, storage=storage)
    assert opened.best_value == min(t.timing.time_us for t in tuned.trials if t.timing)
    assert opened.trials[1].params == {
        "algorithm": "only",
        "only.a": 3,
        "only.b": 1,
        "only.unused": 0,
    }
    assert opened.trials[1].user_attrs["reason"] == "y[0] is off"


def test_a_journal_cut_in_mid_line_loses_only_that_line(lab):
    path = lab.tune(trials=10).study
    path.write_bytes(path.read_bytes()[:-20])
    assert lab.tune(trials=12).resumed == 10
    assert len(load_studies(user_store())[0].trials) == 12


@pytest.mark.parametrize("damage", [b"not a journal\n" * 2, b"no line end", b"{}\n", b"\xff\n"])
def test_a_damaged_journal_is_kept_aside(lab, damage):
    path = lab.tune(trials=2).study
    path.write_bytes(damage)
    with warnings.catch_warnings(action="ignore"):
        assert len(lab.tune(trials=3, force=True).trials) == 3
    assert path.with_name(f"{path.name}.damaged-1").read_bytes() == damage
    assert len(load_studies(user_store())[0].trials) == 3


@pytest.mark.parametrize(("counts", "warned"), [([0, 1, 1], 0), ([1, 2, 2], 1), ([0, 1, 2], 1)])
def test_another_process_on_the_gpu_is_warned_of_once(lab, monkeypatch, recwarn, counts, warned):
    seen = iter(counts)
    monkeypatch.setattr(company, "_processes", lambda backend: next(seen))
    lab.tune(Case("one", OP, Sized(1)), Case("two", OP, Sized(2)), trials=1)
    assert sum("another process is using cuda:0" in str(w.message) for w in recwarn) == warned
