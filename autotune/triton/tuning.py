"""Tunes one key of a Triton kernel. The truth is what most of its configs compute."""

import dataclasses
import time
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import triton
from triton.runtime.cache import triton_key

from autotune.accuracy import Expected, blind_spot
from autotune.catalogue import Case
from autotune.contract import (
    DTYPES,
    AutotuneError,
    CompileError,
    Config,
    Device,
    Plan,
    ResourceError,
    Signature,
    Tensor,
    UsageError,
)
from autotune.dispatch.arrays import device_name
from autotune.kernels.buffers import POISON
from autotune.kernels.tuning import kernel_settings, run_search
from autotune.measure.checker import holds
from autotune.measure.compare import compare_plan
from autotune.measure.evaluator import Evaluator
from autotune.measure.fixture import Fixture, tolerance_of
from autotune.runtime.background import in_background
from autotune.search.trial import Outcome
from autotune.store import user_store
from autotune.studies.paths import JournalPaths
from autotune.triton.autotuner import CheckingAutotuner
from autotune.triton.building import Call
from autotune.triton.op import TritonOp
from autotune.triton.roles import Roles, changed, roles
from autotune.triton.snapshot import Snapshot
from autotune.triton.workers import evaluator_for
from autotune.tuning.backlog import Backlog
from autotune.tuning.settings import Settings
from autotune.tuning.task import TuneResult

_WITNESSES = 3  # One config alone might be wrong about what the kernel writes.
_MOST_FAULTS = 8
_FIRST_COMPILED = 32
_GLANCE = 4096


def tuned_config(
    tuner: CheckingAutotuner,
    op: TritonOp,
    arguments: Mapping[str, Any],
    grid: Any,
    device: Device,
    ordinal: int,
) -> tuple[Config, str | None]:
    """The winner. Or else a config that runs, and why this data cannot choose among them."""
    start, store, case = time.monotonic(), user_store(), op.case
    stored = store.read(device)
    backlog = Backlog(device, Settings(trials=0, warm=tuner.settings.warm), start)
    for finished in backlog.fill([case], stored, JournalPaths(store)):
        assert finished.entry
        return Config.from_dict(finished.entry.config), None

    # The last winner was one of the majority, which makes it the best first witness.
    entry = stored.find(case.op, case.problem)
    former = entry and not entry.failed and Config.from_dict(entry.config)
    configs = sorted(op.configs, key=lambda config: config != former)
    settings = kernel_settings(tuner.settings)
    trials = settings.trials or len(configs)
    settings = dataclasses.replace(settings, trials=trials, vote=True, needs_majority=True)
    with evaluator_for(device_name(ordinal)) as evaluator:
        snapshot = _snapshot(tuner, {**arguments, **op.configs[configs[0]].all_kwargs()}, arguments)
        op.builder = Call(tuner.fn, arguments, snapshot.arguments, grid, device).builder
        survey = _Survey(evaluator, case, snapshot, [*tuner.reset_to_zero, *tuner.restore_value])
        tries_all = not (settings.time or entry) and trials >= len(configs)
        survey.compile_ahead(
            configs if tries_all else configs[: _WITNESSES if entry else _FIRST_COMPILED]
        )
        if device.is_gpu:
            in_background(triton_key)  # The winner's launch will need it.
        import autotune.tuning.problem  # noqa: F401 (Optuna loads while the workers do)

        while True:
            witness, checked, doubt = survey.run(configs)
            if doubt:
                return witness, doubt
            tuned = run_search(evaluator.backend, checked, settings, start, evaluator)
            if not tuned.majority:
                break
            configs, settings = (
                tuned.majority,
                dataclasses.replace(settings, force=True, vote=False),
            )
    tuner.bench_time = time.monotonic() - start
    return _winner(tuner, op, tuned), None


def _snapshot(
    tuner: CheckingAutotuner, hooked: Mapping[str, Any], arguments: Mapping[str, Any]
) -> Snapshot:
    """The hooks prepare the operands for a trial and put them back, so once is enough."""
    tuner.pre_hook(hooked)
    try:
        return Snapshot(arguments)
    finally:
        tuner.post_hook(hooked, exception=None)


def _winner(tuner: CheckingAutotuner, op: TritonOp, tuned: TuneResult) -> Config:
    if not tuned.entry:
        raise AutotuneError(f"{op.case.id}: {tuned.failure}")
    tuner.configs_timings = {
        op.configs[trial.config]: [trial.timing.time_us / 1000 if trial.timing else np.inf] * 3
        for trial in tuned.trials
    }
    if wrong := [trial for trial in tuned.trials if trial.outcome is Outcome.WRONG]:
        warnings.warn(
            f"{len(wrong)} of {len(tuned.trials)} configs of {op.case.id} are wrong, "
            "and were left out. "
            f"With {wrong[0].config}, {wrong[0].reason}",
            stacklevel=1,
        )
    winner = Config.from_dict(tuned.entry.config)
    if triton.knobs.autotuning.print:
        print(f"Tuned {op.case.id} in {tuner.bench_time:.2f} s: {op.configs[winner]}")
    return winner


class _Survey:
    """Runs a few configs, to learn what the kernel writes and what that should be."""

    def __init__(
        self, evaluator: Evaluator, case: Case, snapshot: Snapshot, updates: Iterable[str]
    ) -> None:
        self._evaluator, self._case, self._inputs = evaluator, case, snapshot.buffers
        self._tensors = {n: Tensor(x.shape, x.dtype.name) for n, x in self._inputs.items()}
        self._tolerance = tolerance_of(case.op, case.problem)
        self._fixture = Fixture(
            Signature(self._tensors, self._tensors), self._inputs, {}, self._tolerance
        )
        known = {snapshot.views[name].buffer for name in updates if name in snapshot.views}
        # Integers may be indices or counters, and poison in those would make the kernel fault.
        floats = [name for name, x in self._tensors.items() if DTYPES[x.dtype].is_float]
        self._probed = [name for name in floats if name not in known]

    def compile_ahead(self, configs: Iterable[Config]) -> None:
        device = self._evaluator.backend.device
        pairs = {
            (x.dtype, "float32" if x.itemsize < 4 else x.dtype) for x in self._tensors.values()
        }
        pairs = {pair for pair in pairs if DTYPES[pair[0]].is_float} | {("uint64", "uint64")}
        self._evaluator.compile_ahead(compare_plan(device, *pair) for pair in pairs)
        self._evaluator.compile_ahead(map(self._plan, configs))

    def run(self, configs: Iterable[Config]) -> tuple[Config, Case, str | None]:
        """A config that runs, the case with its outputs as the truth, and any doubt about them."""
        self._evaluator.load(self._fixture)
        witnesses = self._witnesses(configs)
        for config in witnesses:
            found = self._roles(config, set().union(*witnesses.values()))
            inputs = {n: x for n, x in self._inputs.items() if n not in found.outputs}
            for name in found.partial:
                inputs[name] = np.empty_like(inputs[name])
                inputs[name].reshape(-1).view(np.uint8).fill(POISON)
            if not (doubt := self._doubt(inputs, found)):
                break
        signature = Signature(
            {name: self._tensors[name] for name in inputs},
            {name: self._tensors[name] for name in found.truth},
        )
        op = dataclasses.replace(
            self._case.op,
            tensors=lambda problem: signature,
            inputs=lambda problem, rng: inputs,
            reference=lambda problem, /, **_: tuple(found.truth.values()),
        )
        return config, dataclasses.replace(self._case, op=op), doubt

    def _witnesses(self, configs: Iterable[Config]) -> dict[Config, set[str]]:
        """The first few configs that run, and the buffers that each changes."""
        witnesses, reasons, faults = dict[Config, set[str]](), [], 0
        for config in configs:
            try:
                witnesses[config] = self._evaluator.examine(self._plan(config), changed)
            except (ResourceError, UsageError):
                raise
            except AutotuneError as error:
                reasons.append(f"With {config}, {error}")
                faults += not isinstance(error, CompileError)
            if len(witnesses) == _WITNESSES or faults == _MOST_FAULTS:
                break
        if not witnesses:
            raise AutotuneError(
                f"{self._case.id}: no config runs on copies of its arguments. {reasons[0]}"
            )
        return witnesses

    def _roles(self, config: Config, written: set[str]) -> Roles:
        examine = partial(self._evaluator.examine, self._plan(config))
        try:
            found: Roles = examine(partial(roles, written, self._probed))
        except ResourceError:
            raise
        except AutotuneError:  # It may take an address from a float.
            found = examine(partial(roles, written, ()))
        return found

    def _doubt(self, inputs: Mapping[str, Any], found: Roles) -> str | None:
        # The first few values nearly always show that it does more.
        samples = (x.reshape(-1)[:most] for most in (_GLANCE, None) for x in found.truth.values())
        if not any(((x != 0) & ~holds(x, POISON)).any() for x in samples):
            return "it writes nothing but zeros"
        return blind_spot(
            inputs,
            {
                name: Expected.of(name, x, self._tensors[name], self._tolerance, inputs[name])
                if name in inputs and not found.outputs
                else x
                for name, x in found.truth.items()
            },
        )

    def _plan(self, config: Config) -> Plan:
        return self._case.op.plan(self._case.problem, self._evaluator.backend.device, config)
