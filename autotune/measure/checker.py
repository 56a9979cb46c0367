"""Runs a program on guarded buffers, and judges everything that it did."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from autotune.accuracy import Arrays, Expected, HostArray, allowing_for_cancellation, blind_spot
from autotune.backends.protocol import Backend, Memory
from autotune.contract import WIDEST_ALIGNMENT, AutotuneError, Plan, Signature, Tensor, numpy_dtype
from autotune.measure.buffers import uploaded
from autotune.measure.candidate import Runner
from autotune.measure.compare import Comparer
from autotune.measure.device_reference import bounds_for, computed
from autotune.measure.fixture import Fixture
from autotune.measure.guards import Guarded, index_near
from autotune.measure.operands import POISON, Input, downloaded, gathered, placed

# A maximum or a minimum ignores NaN. These are huge, hugely negative, and the least unsigned value.
_OTHER_POISONS = (0x5A, 0xDA, 0x00)
# Each buffer's guard bands have a byte of their own, so that a copy from one to another shows.
# As floats, the first are huge, which shows a stray read. The others are tiny, which shows a `+=`.
_LOUD_BANDS, _QUIET_BANDS = range(0xFE, 0xE0, -1), range(0x01, 0x1F)


class Strictness(Enum):
    QUICK = auto()
    """One launch on poisoned buffers. Every candidate gets this before it is timed."""
    FULL = auto()
    """A launch on each poison, all with the same bits. On the CPU, also sanitizers and fences."""


class WrongResult(AutotuneError):
    """A candidate ran, and did something that the op does not do."""


class Mismatch(WrongResult):
    """A candidate did no harm, but its output is outside the bounds."""


@dataclass(frozen=True)
class Checked:
    error: float
    """The relative L2 error of the worst output."""
    digest: int
    """A hash of the outputs' bits."""


def narrowest_alignment(signature: Signature) -> int:
    """The alignment of views that start one element into their buffers."""
    itemsizes = (tensor.itemsize for tensor in signature.tensors.values())
    return math.gcd(WIDEST_ALIGNMENT // 2, *itemsizes)


class Checker:
    def __init__(
        self,
        backend: Backend,
        comparer: Comparer,
        fixture: Fixture,
        alignment: int = WIDEST_ALIGNMENT,
    ) -> None:
        self._backend, self._comparer = backend, comparer
        self._signature, self._repeatable = fixture.signature, fixture.tolerance.repeatable
        self.host_inputs = fixture.inputs
        self.inputs = self._placed({**fixture.inputs, **fixture.drawn})
        self._is_on_host, truth = not fixture.reference, fixture.expected
        self._expected = {name: uploaded(backend, each.values) for name, each in truth.items()}
        if fixture.reference:
            judged = self._signature, fixture.tolerance
            self._expected = computed(backend, fixture.reference, *judged, self.inputs)
            truth = bounds_for(backend, self._expected, *judged)
        self._poison_could_pass = any(each.resembles_poison for each in truth.values())
        self._truth: dict[str, Expected] = {}
        self._absolute: dict[str, float | Memory] = {}
        self._set_bounds(truth)
        self._buffers: dict[str, Guarded] = {}
        self._alignment = 0
        self.align(alignment)

    def align(self, alignment: int) -> None:
        """Align the tensors to exactly `alignment` bytes, or to their items if those are wider."""
        if alignment != self._alignment:
            self._alignment = alignment
            self._buffers.clear()
            for name, tensor in self._signature.tensors.items():
                self._buffers[name] = Guarded(
                    self._backend, tensor, max(alignment, tensor.itemsize)
                )

    def check(
        self, program: Runner, plan: Plan, strictness: Strictness = Strictness.QUICK
    ) -> Checked:
        """Run `program`, and raise `WrongResult` unless it did exactly its job."""
        first = self._launch_and_check(program, plan, POISON)
        if self._poison_could_pass:
            self._launch_and_check(program, plan, _OTHER_POISONS[0])
        if strictness is Strictness.FULL:
            self._check_repeats(program, plan, first)
            if self._alignment == WIDEST_ALIGNMENT and not self._backend.device.is_gpu:
                self._launch_against_fences(program, plan)
        return first

    def outputs(self, program: Runner, plan: Plan) -> dict[str, HostArray]:
        """What `program` writes, for the host to judge; `WrongResult` if it skips an element."""
        self._launch_and_check(program, plan, POISON)
        outputs = {name: self.download(name) for name in self._signature.outputs}
        for name in outputs.keys() - self.inputs.keys() - self._expected.keys():
            if (skipped := holds(outputs[name], POISON)).any():
                self._launch_and_check(program, plan, _OTHER_POISONS[0])
                skipped &= holds(self.download(name), _OTHER_POISONS[0])
            if skipped.any():
                index = _index(int(skipped.argmax()), self._signature.outputs[name])
                raise WrongResult(f"{name}{index} was never written")
        return outputs

    def launch_without(
        self, program: Runner, plan: Plan, poisoned: Collection[str], poison: int
    ) -> None:
        """Launch with poison in place of some inputs, and judge no output."""
        inputs = {name: memory for name, memory in self.inputs.items() if name not in poisoned}
        self._launch(program, plan, poison, inputs)

    def has_changed(self, name: str) -> bool:
        return bool(self._comparer.identical(self._buffers[name].body, self.inputs[name]).bad)

    def download(self, name: str) -> HostArray:
        return downloaded(self._backend, self._signature.outputs[name], self._buffers[name].body)

    def _placed(self, inputs: Mapping[str, Input]) -> dict[str, Memory]:
        tensors = self._signature.inputs
        return {name: placed(self._backend, tensors[name], x) for name, x in inputs.items()}

    def _set_bounds(self, expected: Mapping[str, Expected]) -> None:
        for name, each in expected.items():
            bound, self._truth[name] = each.absolute, each
            self._absolute[name] = (
                uploaded(self._backend, bound) if isinstance(bound, np.ndarray) else bound
            )

    def _launch_and_check(self, program: Runner, plan: Plan, poison: int) -> Checked:
        self._launch(program, plan, poison, self.inputs)
        try:
            return self._check_outputs(poison)
        except Mismatch:
            if not (self._is_on_host and self._allow_for_cancellation(program, plan)):
                raise
        self._launch(program, plan, poison, self.inputs)
        return self._check_outputs(poison)

    def _allow_for_cancellation(self, program: Runner, plan: Plan) -> bool:
        """Whether that excuses the last launch. If so, later candidates get its bounds too."""

        def outputs() -> Arrays:
            return {name: self.download(name) for name in self._truth}

        def run(inputs: Arrays) -> Arrays:
            self._launch(program, plan, POISON, self._placed(inputs))
            return outputs()

        wider = allowing_for_cancellation(run, self.host_inputs, self._truth, outputs())
        if not wider or blind_spot(self.host_inputs, self._truth | wider):
            return False
        self._set_bounds(wider)
        return True

    def _launch(
        self, program: Runner, plan: Plan, poison: int, inputs: Mapping[str, Memory]
    ) -> None:
        """Launch once, and fail if anything but the outputs and the workspace has changed."""
        # Such a workspace would hide the operand, which holds what the last candidate wrote.
        if taken := plan.workspace.keys() & {*self._buffers, *self._signature.scalars}:
            raise WrongResult(f"its workspace {min(taken)} has the name of an operand")
        workspace = {name: Guarded(self._backend, part) for name, part in plan.workspace.items()}
        buffers = self._buffers | workspace
        for index, (name, buffer) in enumerate(buffers.items()):
            if name in inputs:
                self._backend.copy(buffer.body, inputs[name])
            else:
                self._backend.fill(buffer.body, poison)
            choices = _LOUD_BANDS if (name in inputs) == (poison == POISON) else _QUIET_BANDS
            buffer.guard(choices[index % len(choices)], name in self._signature.outputs)
        addresses = {name: buffer.body.address for name, buffer in buffers.items()}
        program.launch({**addresses, **self._signature.scalars}, self._backend.stream)

        for name, buffer in buffers.items():
            if where := buffer.breach(self._comparer, name):
                raise WrongResult(f"it wrote {where}")
        for name in inputs.keys() - self._signature.outputs.keys():
            self._check_unchanged(name, inputs[name])

    def _check_outputs(self, poison: int) -> Checked:
        outputs = [self._check_output(name, poison) for name in self._signature.outputs]
        return Checked(max(o.error for o in outputs), hash(tuple(o.digest for o in outputs)))

    def _check_repeats(self, program: Runner, plan: Plan, first: Checked) -> None:
        try:
            others = [self._launch_and_check(program, plan, poison) for poison in _OTHER_POISONS]
        except WrongResult as error:
            raise WrongResult(
                f"it was right once, but when run again {error}; "
                "it may lack a barrier, or read an output or a workspace before writing it"
            ) from None
        if self._repeatable and any(other.digest != first.digest for other in others):
            raise WrongResult(
                "its result changes between runs; if it sums floats with atomics, "
                "declare Tolerance(repeatable=False)"
            )

    def _launch_against_fences(self, program: Runner, plan: Plan) -> None:
        """Guard bands absorb a stray read. Without them, one past the end of a buffer faults."""
        tensors = {**self._signature.tensors, **plan.workspace}
        buffers = {name: self._backend.allocate(x.span_bytes) for name, x in tensors.items()}
        for name, pristine in self.inputs.items():
            self._backend.copy(buffers[name], pristine)
        addresses = {name: memory.address for name, memory in buffers.items()}
        program.launch({**addresses, **self._signature.scalars}, self._backend.stream)

    def _check_unchanged(self, name: str, pristine: Memory) -> None:
        verdict = self._comparer.identical(self._buffers[name].body, pristine)
        if verdict.bad:
            index = index_near(verdict.first_bad, self._signature.inputs[name])
            raise WrongResult(f"it modified the input {name}, near {name}{index}")

    def _check_output(self, name: str, poison: int) -> Checked:
        tensor = self._signature.outputs[name]
        actual = gathered(self._backend, tensor, self._buffers[name].body)
        if name not in self._expected:
            return Checked(0.0, self._comparer.identical(actual, actual).digest)
        truth, expected = self._truth[name], self._expected[name]
        dtype, l2 = truth.values.dtype.name, truth.l2
        verdict = self._comparer.compare(
            actual, expected, (tensor.dtype, dtype), truth.relative, self._absolute[name]
        )
        if verdict.bad:
            got = self._element(actual, tensor.dtype, verdict.first_bad)
            wanted = self._element(expected, dtype, verdict.first_bad)
            unwritten = poison and set(got.tobytes()) == {poison}  # A zero may have been computed.
            raise Mismatch(
                f"{name}{_index(verdict.first_bad, tensor)} "
                f"{'was never written' if unwritten else f'is {got!s}'}, and should be {wanted!s} "
                f"({verdict.bad:,} of {tensor.size:,} elements are wrong)"
            )
        if l2 is not None and verdict.error > l2:
            raise WrongResult(f"{name} has a relative L2 error of {verdict.error:.1e}, above {l2}")
        return Checked(verdict.error, verdict.digest)

    def _element(self, memory: Memory, dtype: str, index: int) -> Any:
        item = numpy_dtype(dtype)
        return self._backend.download(memory.part(index * item.itemsize, item.itemsize), item)[0]


def holds(values: HostArray, byte: int) -> HostArray:
    """Which elements, in flat order, consist of `byte` alone."""
    word = np.dtype(f"u{min(values.itemsize, 8)}")
    words = values.reshape(-1, 1).view(word)
    same = words == np.frombuffer(bytes([byte]) * word.itemsize, word)
    return np.asarray(same[:, 0] if same.shape[1] == 1 else same.all(axis=1))


def _index(flat: int, tensor: Tensor) -> list[int]:
    return [int(coordinate) for coordinate in np.unravel_index(flat, tensor.shape)]
