"""The data that a kernel is tuned on, and what its outputs are held to."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autotune.accuracy import Arrays, HostArray, disagreement
from autotune.contract import Config, Device, Op, Tolerance, Value
from autotune.contract.by_name import ByName
from autotune.contract.config import plain_value
from autotune.contract.declarations import expect
from autotune.contract.names import unknown_name
from autotune.dispatch.arrays import adapter_for
from autotune.kernels.arguments import Arguments, is_value
from autotune.kernels.buffers import Buffer, by_field
from autotune.kernels.declaration import Declaration, argument_of
from autotune.kernels.problem import KernelProblem
from autotune.store.records import Comparison


class Check:
    def __init__(
        self,
        kernel: Declaration,
        arguments: Arguments,
        expected: Mapping[str, Any] | None,
        baseline: Config | Mapping[str, Value] | None,
        verify: Callable[..., object] | None,
        tolerance: Tolerance | None,
    ) -> None:
        self.kernel, self.arguments = kernel, arguments
        self.problem, self._signature = arguments.problem, arguments.signature(of_buffers=True)
        self._tolerance = Tolerance() if tolerance is None else tolerance
        is_tolerance = isinstance(self._tolerance, Tolerance)
        expect(is_tolerance, f"tolerance must be an autotune.Tolerance, not {tolerance!r}")
        expect(expected is None or baseline is None, "give expected or baseline, not both")
        self._verify = None if verify is None else ByName("verify", verify, arguments.given)
        taken = self._verify.names if self._verify else ()
        self._verified = [name for name in arguments.written if argument_of(name) in taken]
        if self._verify:
            written = ", ".join(dict.fromkeys(map(argument_of, arguments.written)))
            expect(self._verified, f"verify must take one of {written} by name")
        if self._verify and expected is None and baseline is None:
            expected = {}
        self._answers = None if expected is None else self._checked_answers(expected)
        self._baseline = None if baseline is None else kernel.config("baseline", baseline)
        self.is_presumed = expected is None and baseline is None
        """Whether the first config stands in for the truth."""

    @property
    def comparison(self) -> Comparison | None:
        """What a call at other sizes must know of this check, unless it is the default."""
        changed = vars(self._tolerance).items() - vars(Tolerance()).items()
        unchecked = tuple(name for name, x in (self._answers or {}).items() if x is None)
        is_verified_only = any(name in self._verified for name in unchecked)
        comparison = Comparison(
            {k: plain_value(x) for k, x in changed}, unchecked, is_verified_only
        )
        return None if comparison == Comparison() else comparison

    def applied_to(self, op: Op[KernelProblem], device: Device) -> tuple[Op[KernelProblem], str]:
        """The op with this data and this check, and the check in words."""
        first, buffers = op.default_config(self.problem, device), self.arguments.buffers
        inputs = {
            name: buffers[name].before_launch(name in self._signature.outputs)
            for name in self._signature.inputs
        }
        reference: Callable[..., object] | Config
        answers: tuple[HostArray | None, ...] = ()
        if self._answers is not None:
            answers = tuple(
                None
                if x is None or buffers[name].is_mixed
                else buffers[name].packed(x, inputs.get(name))
                for name, x in self._answers.items()
            )
            reference = lambda *_, **inputs: answers  # noqa: E731
            words = ["the expected arrays"] * any(x is not None for x in self._answers.values())
        elif self._baseline:
            reference = op.complete(self._baseline)
            op.plan(self.problem, device, reference)
            words = [f"the baseline, {reference}"]
        else:
            reference, words = first, [f"the first config as the baseline, {first}"]
        has_gaps = any(answer is None for answer in answers)
        checked = dataclasses.replace(
            op,
            tensors=lambda problem: self._signature,
            reference=reference,
            inputs=lambda problem, rng: inputs,
            check=lambda problem: self._tolerance,
            verify=self._verdict if self._verify or has_gaps else None,
        )
        return checked, " and ".join(words + ["the verify function"] * bool(self._verify))

    def _verdict(self, problem: object, inputs: Arrays, outputs: Arrays) -> object:
        """The user's function gets the outputs as the kind of array that the user passed."""
        buffers = self.arguments.buffers
        for name, answer in (self._answers or {}).items():
            if answer is not None and buffers[name].is_mixed:
                self._require_fields(buffers[name], inputs[name], outputs[name], answer)
        if not self._verify:
            return True
        own = {
            name: x.adapter.from_host(np.array(x.unpacked(outputs[name]), order="C"), x.array)
            for name, x in buffers.items()
            if name in self._verified
        }
        return self._verify(self.arguments.replaced(own))

    def _require_fields(
        self, buffer: Buffer, before: HostArray, after: HostArray, answer: HostArray
    ) -> None:
        """The device compares arrays of one dtype, so structs of several are compared here."""
        inputs, actual = (by_field(buffer.name, buffer.unpacked(x)) for x in (before, after))
        truth = by_field(buffer.name, answer)
        if complaint := disagreement(lambda _: actual, inputs, truth, self._tolerance):
            raise ValueError(complaint)

    def _checked_answers(self, expected: Mapping[str, Any]) -> dict[str, HostArray | None]:
        """An answer for each output. None leaves that output to `verify`, or unchecked."""
        outputs = self._signature.outputs
        example = f"{{{next(iter(outputs), 'output')!r}: array}}"
        expect(isinstance(expected, Mapping), f"expected must be a dict, such as {example}")
        for name in expected.keys() - outputs.keys():
            raise unknown_name("output", name, outputs)
        answers = {}
        for name in outputs:
            buffer, advice = (
                self.arguments.buffers[name],
                "give its values, or None if it is scratch space",
            )
            expect(name in expected or name in self._verified, f"expected lacks {name}: {advice}")
            if (answer := expected.get(name)) is not None:
                is_plain = is_value(answer) or isinstance(answer, list)
                answer = np.asarray(answer) if is_plain else _on_host(f"expected {name}", answer)
                if answer.size == math.prod(buffer.shape) == 1:
                    answer = answer.reshape(buffer.shape)
                shapes = f"shape {answer.shape}, but {name} has {buffer.shape}"
                expect(answer.shape == buffer.shape, f"the expected {name} has {shapes}")
                fields = f"the fields {answer.dtype.names}, but {name} has {buffer.element.names}"
                expect(
                    answer.dtype.names == buffer.element.names, f"the expected {name} has {fields}"
                )
                answer = answer.astype(buffer.element) if answer.dtype.names else answer
            answers[name] = answer
        checks_any = self._verify or any(answer is not None for answer in answers.values())
        expect(checks_any, "expected has no array, so nothing would be checked")
        return answers


def _on_host(name: str, array: object) -> np.ndarray[Any, Any]:
    return adapter_for(name, array).to_host(array)
