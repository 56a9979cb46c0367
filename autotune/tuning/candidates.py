"""The configs of an op that serve one problem, each with a plan of its own."""

import itertools
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from autotune.catalogue import Case
from autotune.contract import Config, Device, Plan, Rejected
from autotune.contract.blame import blame
from autotune.contract.listing import MOST_LISTED, Listing
from autotune.measure.fixture import tolerance_of
from autotune.runtime.plugin_errors import plugin_code
from autotune.search.space import Space
from autotune.search.trial import Outcome, Trial
from autotune.store import fingerprint

_SAMPLE = 8_000
_SPARSE_SAMPLE = 100  # Candidates this rare have no valid neighbours, so all are sought.
_CHUNK = 100
_MOST_REASONS = 100
_MOST_NEIGHBOURS = 16  # This many values are taken on either side of the best one.
_MUTANTS = 256
_MOST_MUTATIONS = 4


class Candidates(Space):
    """All of an op's valid, distinct configs, or a sample of them where there are too many."""

    def __init__(self, case: Case, device: Device, timeout: float) -> None:
        op = case.op
        super().__init__({name: algorithm.space for name, algorithm in op.algorithms.items()})
        self._op, self._problem, self._device, self._timeout = op, case.problem, device, timeout
        self.plans: dict[Config, Plan] = {}
        self.raised: dict[Config, Trial] = {}
        """Configs whose plan function has a fault."""
        self.rejections: Counter[str] = Counter()
        self._owners: dict[Plan, Config] = {}
        self._centre: Config | None = None

        with plugin_code("reading the tolerance", timeout):
            self.tolerance = tolerance_of(op, case.problem)
        with plugin_code("choosing a default", timeout):
            preferred = list(op.default(case.problem, device)) if op.default else []
        with plugin_code("listing the space", timeout):
            listings = {name: a.listing(case.problem, device) for name, a in op.algorithms.items()}
        # Dispatch falls back on the first config that is accepted, so that is a default too.
        self.defaults = self.admit(preferred) or next(
            filter(None, (self.admit([c]) for c in op.fallbacks(case.problem, device))), []
        )
        self.rejections.clear()  # Those configs would otherwise be counted twice.
        size = sum(map(len, listings.values()))
        complete = all(listing.complete for listing in listings.values())
        self.sampled = size > MOST_LISTED or not complete
        if self.sampled:
            self._admit_until(_SAMPLE, _shuffled(listings))
        if complete and (not self.sampled or len(self) < _SPARSE_SAMPLE):
            self.rejections.clear()
            self._admit_until(size, _in_order(listings))
            self.sampled = False
        if not self.configs and not self.raised:
            op.default_config(case.problem, device)  # This raises, with each algorithm's reason.

    def admit(self, configs: Iterable[Config]) -> list[Config]:
        """For each config that is accepted, the candidate with its plan, which may be new."""
        with plugin_code(f"planning {self._op.name}", self._timeout):
            return [owner for config in configs if (owner := self._admit(config))]

    def widen(self, around: Config) -> None:
        if self.sampled and around != self._centre:
            self._centre = around
            self.admit(self._neighbours(around))
        if self.sampled and len(self) < MOST_LISTED:
            self.admit(self._mutants(around))

    def digest(self) -> str:
        """A hash of the space, of every candidate's source and launches, and of the tolerance."""
        return fingerprint([self.tolerance, self.axes, *self.plans.values()])

    def _admit_until(self, most: int, configs: Iterator[Config]) -> None:
        # Configs are planned in chunks, because setting the alarm costs more than most plans do.
        while chunk := list(itertools.islice(configs, min(_CHUNK, most - len(self)))):
            self.admit(chunk)

    def _admit(self, config: Config) -> Config | None:
        try:
            plan = self._op.plan(self._problem, self._device, config)
            config = self._op.complete(config)
            owner = self._owners.setdefault(plan, config)
        except Rejected as rejection:
            reason = f"{config.algorithm}: {rejection}"
            if reason in self.rejections or len(self.rejections) < _MOST_REASONS:
                self.rejections[reason] += 1
            return None
        except Exception as error:
            if not isinstance(config, Config):
                raise TypeError(f"a default must be a Config, not {config!r}") from None
            if len(self.raised) < _MOST_REASONS:
                config = self._op.complete(config)
                self.raised[config] = Trial(config, Outcome.NOT_PLANNED, reason=blame(error))
            return None
        if owner is config:
            self.plans[config] = plan
            self.add(config)
        return owner

    def _neighbours(self, config: Config) -> Iterator[Config]:
        for name, values in self.axes[config.algorithm].items():
            index = values.index(config.params[name])
            for value in values[max(index - _MOST_NEIGHBOURS, 0) : index + _MOST_NEIGHBOURS + 1]:
                yield Config.from_dict({**config.as_dict(), name: value})

    def _mutants(self, config: Config) -> Iterator[Config]:
        """Configs that differ in a few parameters, for constraints that let none change alone."""
        rng, axes = random.Random(len(self)), self.axes[config.algorithm]
        for _ in range(_MUTANTS):
            changed = rng.sample(list(axes), min(rng.randint(2, _MOST_MUTATIONS), len(axes)))
            yield Config.from_dict(config.as_dict() | {n: rng.choice(axes[n]) for n in changed})


def _in_order(listings: Mapping[str, Listing]) -> Iterator[Config]:
    return (Config(name, **params) for name, listing in listings.items() for params in listing)


def _shuffled(listings: Mapping[str, Listing]) -> Iterator[Config]:
    """Up to `MOST_LISTED` configs, always the same ones, from each algorithm in turn."""
    rng = random.Random(0)
    draws = [
        [(name, index) for index in rng.sample(range(len(each)), min(len(each), MOST_LISTED))]
        for name, each in listings.items()
    ]
    alternating = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*draws)))
    for name, index in itertools.islice(alternating, MOST_LISTED):
        yield Config(name, **listings[name][index])
