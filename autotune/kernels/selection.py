"""Which config serves a call of a user's kernel. One that was not tuned for it is checked first."""

import dataclasses
from collections.abc import Collection
from functools import partial

from autotune.backends import open_backend
from autotune.contract import AutotuneError, Config, Device, Op, Rejected, Tolerance, UsageError
from autotune.dispatch import Choice, choose, memo
from autotune.dispatch.arrays import device_name
from autotune.dispatch.choice import Build, first_accepted
from autotune.dispatch.stored import PIN_VARIABLE, pinned_results, stored_entries
from autotune.kernels.arguments import Arguments
from autotune.kernels.first_use import Launch, compare_configs
from autotune.kernels.problem import KernelProblem
from autotune.store.records import Comparison


def selection_for(op: Op[KernelProblem], arguments: Arguments, named: Config | None) -> "Selection":
    """Calls of one problem share it, so that a config is checked once, and stays refused."""
    problem, ordinal = arguments.problem, arguments.ordinal
    known: Selection | None = memo.prepared.get(key := (op, problem, ordinal, named))
    device = open_backend(device_name(ordinal)).device
    made = known or Selection(op, problem, device, arguments.roles.key or (), named)
    return known or memo.remember(memo.prepared, key, made)


class Selection:
    def __init__(
        self,
        op: Op[KernelProblem],
        problem: KernelProblem,
        device: Device,
        key: Collection[str],
        named: Config | None,
    ) -> None:
        self._op, self._problem, self._device, self._named = op, problem, device, named
        self._distance = partial(problem.distance, key=key)
        self._choice: Choice | None = None
        self.first: Config | None = None
        """The config that the choice is still to be compared with."""
        self._comparison = Comparison()
        self._refusal = ""

    def choice(self, build: Build) -> Choice:
        if not self._choice:
            try:
                self._choice = self._choose(build)
            except Rejected as rejection:
                raise UsageError(str(rejection)) from None
        return self._choice

    def is_settled(self, config: Config) -> bool:
        """Whether `config` serves every later call too."""
        return bool(self._choice and config == self._choice.config and not self.first)

    def serving(self, arguments: Arguments, build: Build, launch: Launch) -> Config:
        """The config for this call, which `launch` may first run on copies of its arrays."""
        choice, first = self.choice(build), self.first
        if self._refusal:
            raise AutotuneError(self._refusal)
        if not first:
            return choice.config
        if arguments.adapter.is_capturing(arguments.ordinal):
            if pinned_results():
                raise AutotuneError(
                    f"{choice.config} is not yet checked at these sizes, and cannot be during a "
                    f"graph's capture. Under {PIN_VARIABLE}, call it once before the capture."
                )
            return first
        tolerance = Tolerance(**self._comparison.tolerance)
        unchecked = self._comparison.unchecked
        complaint, is_telling = compare_configs(
            arguments, launch, choice.config, first, tolerance, unchecked
        )
        if complaint:
            self._refusal = (
                f"{choice.config} disagrees with the first valid config, {first}, at sizes that it "
                f"was not tuned for: {complaint}. One of them is wrong there. Tune the kernel on "
                f"these arguments, or rule the wrong one out in where=. {choice.reason}"
            )
            raise AutotuneError(self._refusal)
        if is_telling:
            self.first = None
        return choice.config

    def _choose(self, build: Build) -> Choice:
        op, problem, device = self._op, self._problem, self._device
        if self._named:
            op.plan(problem, device, self._named)
            config = op.complete(self._named)
            return Choice(op.name, problem, device.name, config, "user", "The call names it.")
        stored = list(stored_entries(op, problem, device, self._distance, with_failed=True))
        for each in stored:
            if not each.is_borrowed and (why := each.entry.why_failed(op, problem, device)):
                raise _no_right_config(each.entry.id, why)
        choice = choose(op, problem, device, build, self._distance)
        if choice.time_us is not None:
            return choice

        wrong = {config for each in stored for config in each.entry.known_wrong.values()}
        first = first_accepted(op, problem, device, lambda config: str(config) not in wrong, build)
        if choice.origin == "default":
            if failed := next((each.entry for each in stored if each.entry.failed), None):
                raise _no_right_config(failed.id, "at other sizes")
            if not first and str(choice.config) in wrong:
                raise AutotuneError(f"{choice.config} is wrong at other sizes, so tune it on these")
            return dataclasses.replace(choice, config=first or choice.config)
        if not first or first == choice.config:
            return choice
        lender = next(x.entry for x in stored if Config.from_dict(x.entry.config) == choice.config)
        self._comparison = lender.comparison or Comparison()
        if self._comparison.is_verified_only:
            reason = f"Only its verify function can check the config of {lender.id}"
            reason += ", so this is the first valid one."
            return Choice(op.name, problem, device.name, first, "default", reason)
        self.first = first
        reason = f"{choice.reason} Before it first serves, it is compared with {first}."
        return dataclasses.replace(choice, reason=reason)


def _no_right_config(problem: str, why: str) -> AutotuneError:
    return AutotuneError(
        f"the last tune of {problem} found no right config ({why}), so none is launched: mend the "
        "kernel or the check, and tune it again"
    )
