"""A make-believe evaluator, whose times are a formula and whose clock is its own, and its op."""

import contextlib
import math
from dataclasses import dataclass
from types import SimpleNamespace

from autotune import Algorithm, Config, Device, Launch, Op, Plan, Signature, Source, Tensor, require
from autotune.catalogue import Case
from autotune.cluster import tune_cases
from autotune.contract import AutotuneError, ResourceError
from autotune.measure.evaluator import failed_trial
from autotune.search.trial import Outcome, Timing, Trial
from autotune.store import Peaks
from autotune.tuning.settings import Settings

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


def make_op(text="int kernel;", space=SPACE):
    source = Source.inline(text)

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


class FakeEvaluator:
    """Each measurement takes a second. The dicts and sets override what a point does."""

    def __init__(self):
        self.compilers = SimpleNamespace(width=16, clear_queue=lambda: None)
        self.versions, self.other_processes = {}, lambda: 0
        self.now, self.interrupt_at = 0.0, math.inf
        self.disk_full_at, self.watts = math.inf, {}
        self.lucky, self.true, self.wrong, self.crashes_in_final = {}, {}, set(), set()

    def tune(self, *cases, device=GPU, **settings):
        self.backend = SimpleNamespace(
            device=device,
            name="cuda:0",
            versions=self.versions.copy,
            other_processes=self.other_processes,
            joules_used=lambda: 0.0,
        )
        self.measured, self.prepared, self.finals = [], [], []
        cases = cases or [Case("case", OP, Sized())]
        tuned = list(tune_cases(self.backend, cases, Settings(**settings)))
        return tuned if len(cases) > 1 else tuned[0]

    def time_us(self, at):
        return self.true.get(at, 10 + 20 * sum(abs(math.log(x / y)) for x, y in zip(at, BEST)))  # noqa: B905

    def compile_ahead(self, plans):
        self.prepared += [plan.launches[0].args for plan in plans]

    def evaluate(self, plans, slow_us, in_order):
        for config in plans if in_order else reversed(plans):
            if len(self.measured) == self.interrupt_at:
                raise KeyboardInterrupt
            if len(self.measured) == self.disk_full_at:
                failed_trial(config, ResourceError("No space left on device"))
            self.now += 1
            self.measured.append(at := point(config))
            if at in self.wrong:
                yield Trial(config, Outcome.WRONG, reason="y[0] is off")
            else:
                yield Trial(config, Outcome.PASSED, Timing(self.lucky.get(at, self.time_us(at)), 0))

    def time_side_by_side(self, finalists, metric):
        self.finals.append(points := [plan.launches[0].args for plan, _ in finalists])
        if self.crashes_in_final & set(points):
            raise AutotuneError("illegal address")
        energies = [self.time_us(at) * self.watts.get(at, 300) for at in points]
        return [
            Timing(self.time_us(at), 0.1, energy if metric == "energy" else None)
            for at, energy in zip(points, energies, strict=True)
        ]

    def measure_peaks(self):
        return Peaks(1.0, 1.0)

    def __enter__(self):
        return self

    def _nothing(self, *args, **options):
        pass

    starting = staticmethod(contextlib.nullcontext)
    unload = load = recheck = __exit__ = _nothing


def points(tuned):
    return [point(trial.config) for trial in tuned.trials]
