"""Chooses which configs to run on which samples: much coverage for few compiles."""

import dataclasses
import itertools
import random
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from autotune.contract import WIDEST_ALIGNMENT, Config, Device, Op, Plan, Rejected, Value
from autotune.contract.blame import blame
from autotune.contract.listing import Listing
from autotune.measure.checker import narrowest_alignment

# For each algorithm, sample and alignment, this many configs are planned, and this many are run
# among those that need no further compile.
_DRAWS, _FREE_RUNS = 256, 8
_MOST_WALKED = 8192  # A larger space is not searched to its end for a missing value.


@dataclass(frozen=True)
class Run:
    """One config on one sample, with every tensor aligned to just `alignment` bytes."""

    sample: int
    alignment: int
    config: Config
    plan: Plan = field(compare=False)


class Coverage:
    """Plans an op's configs on its numbered samples. `raised` collects the plans that raise."""

    def __init__(
        self, op: Op[Any], samples: Mapping[int, object], device: Device, alignment: int | None
    ) -> None:
        self._op, self._samples, self._device = op, samples, device
        self._places = [
            (number, each)
            for number, problem in samples.items()
            for each in ([alignment] if alignment else _alignments(op, problem))
        ]
        self.raised: dict[str, Run] = {}

    def runs_of(self, configs: Iterable[Config]) -> Iterator[Run]:
        """Each of `configs`, wherever it is accepted."""
        for config, (sample, alignment) in itertools.product(configs, self._places):
            if run := self.run(sample, alignment, config):
                yield run

    def run(self, sample: int, alignment: int, config: Config) -> Run | None:
        device = dataclasses.replace(self._device, alignment=alignment)
        try:
            plan = self._op.plan(self._samples[sample], device, config)
            _kernels(plan)  # This reads the source, which may be missing.
        except Rejected:
            return None
        except Exception as error:
            self.raised.setdefault(blame(error), Run(sample, alignment, config, Plan([])))
            return None
        return Run(sample, alignment, config, plan)

    def covering(self, required: Sequence[Run], compiled: set[str], seed: int) -> list[Run]:
        """`required`, and then runs until each goal that can be met is. Extends `compiled`.

        The goals are each parameter value, and each algorithm on each sample and off alignment.
        """
        accepted = list(self.runs_of(self._drawn(random.Random(seed))))
        for algorithm, name, value in unused_values(self._op, accepted):
            others = [run.config for run in accepted if run.config.algorithm == algorithm]
            accepted += itertools.islice(
                self.runs_of(self._having(algorithm, name, value, others)), 1
            )

        offers = {run: (self._goals(run), _kernels(run.plan)) for run in (*required, *accepted)}
        unmet = set().union(*(goals for goals, _ in offers.values()))
        chosen: list[Run] = []

        def take(run: Run) -> None:
            chosen.append(run)
            unmet.difference_update(offers[run][0])
            compiled.update(offers[run][1])

        def worth(run: Run) -> float:
            goals, kernels = offers[run]
            return len(goals & unmet) / (0.1 + len(kernels - compiled))

        for run in required:
            take(run)
        while unmet:
            take(max(offers, key=worth))
        free: dict[Hashable, list[Run]] = {}
        for run, (_, kernels) in offers.items():
            if kernels <= compiled:
                free.setdefault((run.sample, run.alignment, run.config.algorithm), []).append(run)
        return list(
            dict.fromkeys(itertools.chain(chosen, *(f[:_FREE_RUNS] for f in free.values())))
        )

    @cached_property
    def _listings(self) -> dict[str, list[Listing]]:
        """Each algorithm's points: on every sample if it has constraints, which may read it."""
        samples = list(self._samples.values())
        return {
            name: [a.listing(each, self._device) for each in (samples if a.where else samples[:1])]
            for name, a in self._op.algorithms.items()
        }

    def _drawn(self, rng: random.Random) -> Iterator[Config]:
        for name, listings in self._listings.items():
            for listing in listings:
                for index in rng.sample(range(len(listing)), min(len(listing), _DRAWS)):
                    yield Config(name, **listing[index])

    def _having(
        self, algorithm: str, name: str, value: Value, accepted: Sequence[Config]
    ) -> Iterator[Config]:
        """Configs with a value that the draws have missed: accepted ones, changed, and then any.

        The search is bounded, since a device may reject every point of a very large space.
        """
        missed = [listing for listing in self._listings[algorithm] if len(listing) > _DRAWS]
        changed = dict.fromkeys(Config(algorithm, **x.params | {name: value}) for x in accepted)
        yield from itertools.islice(changed, _DRAWS * bool(missed))
        for listing in missed:
            points = itertools.islice(
                listing.having(name, value), _DRAWS if len(listing) > _MOST_WALKED else None
            )
            yield from (Config(algorithm, **params) for params in points)

    def _goals(self, run: Run) -> set[Hashable]:
        algorithm = run.config.algorithm
        goals: set[Hashable] = {*_values(run.config), (algorithm, run.sample)}
        if run.alignment == min(a for sample, a in self._places if sample == run.sample):
            goals.add((algorithm, "unaligned"))
        return goals


def unused_values(op: Op[Any], runs: Iterable[Run]) -> list[tuple[str, str, Value]]:
    """Each algorithm, parameter and value that none of `runs` has."""
    used = set().union(*(_values(run.config) for run in runs))
    return [
        (name, parameter, value)
        for name, algorithm in op.algorithms.items()
        for parameter, values in algorithm.space.items()
        for value in values
        if (name, parameter, value) not in used
    ]


def _values(config: Config) -> set[tuple[str, str, Value]]:
    return {(config.algorithm, name, value) for name, value in config.params.items()}


def _kernels(plan: Plan) -> set[str]:
    return {kernel.identity for kernel in plan.kernels}


def _alignments(op: Op[Any], problem: object) -> list[int]:
    return [WIDEST_ALIGNMENT, narrowest_alignment(op.tensors(problem))]
