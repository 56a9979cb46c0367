"""The data that a kernel is tuned on, and what its outputs are held to."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autotune.contract import Config, Device, Op, Tolerance, Value
from autotune.contract.by_name import ByName
from autotune.contract.declarations import expect
from autotune.contract.names import unknown_name
from autotune.dispatch.arrays import adapter_for
from autotune.kernels.declaration import Declaration
from autotune.kernels.op import signature_of
from autotune.kernels.problem import KernelProblem, is_value


class Check:
    def __init__(
        self,
        kernel: Declaration,
        arguments: Mapping[str, Any],
        expected: Mapping[str, Any] | None,
        baseline: Config | Mapping[str, Value] | None,
        verify: Callable[..., object] | None,
        tolerance: Tolerance | None,
    ) -> None:
        self.kernel, self.arguments = kernel, arguments
        self.problem = KernelProblem.of(arguments, kernel.planned)
        self._signature = signature_of(kernel, self.problem, arguments)
        self._tolerance = Tolerance() if tolerance is None else tolerance
        is_tolerance = isinstance(self._tolerance, Tolerance)
        expect(is_tolerance, f"tolerance must be an autotune.Tolerance, not {tolerance!r}")
        expect(expected is None or baseline is None, "give expected or baseline, not both")
        self._verify = None if verify is None else ByName("verify", verify, arguments)
        if self._verify:
            judged = self._signature.outputs.keys() & self._verify.names
            expect(judged, f"verify must take one of {', '.join(self._signature.outputs)} by name")
        if self._verify and expected is None and baseline is None:
            expected = {}
        self._answers = None if expected is None else self._checked_answers(expected)
        self._baseline = None if baseline is None else kernel.config("baseline", baseline)
        self.is_presumed = expected is None and baseline is None
        """Whether the first config stands in for the truth."""

    def applied_to(self, op: Op[KernelProblem], device: Device) -> tuple[Op[KernelProblem], str]:
        """The op with this data and this check, and the check in words."""
        first = op.default_config(self.problem, device)
        reference: Callable[..., object] | Config
        if (answers := self._answers) is not None:
            reference = lambda *_, **inputs: answers  # noqa: E731
            words = ["the expected arrays"] * any(answer is not None for answer in answers)
        elif self._baseline:
            reference = op.complete(self._baseline)
            op.plan(self.problem, device, reference)
            words = [f"the baseline, {reference}"]
        else:
            reference, words = first, [f"the first config as the baseline, {first}"]
        inputs = {name: _on_host(name, self.arguments[name]) for name in self._signature.inputs}
        has_gaps = any(answer is None for answer in answers or ())
        checked = dataclasses.replace(
            op,
            tensors=lambda problem: self._signature,
            reference=reference,
            inputs=lambda problem, rng: inputs,
            check=lambda problem: self._tolerance,
            verify=self._verdict if self._verify or has_gaps else None,
        )
        return checked, " and ".join(words + ["the verify function"] * bool(self._verify))

    def _verdict(self, problem: object, inputs: object, outputs: Mapping[str, Any]) -> object:
        """The user's function gets the outputs as the kind of array that the user passed."""
        if not self._verify:
            return True
        own = {
            name: adapter_for(name, self.arguments[name]).from_host(output, self.arguments[name])
            for name, output in outputs.items()
            if name in self._verify.names
        }
        return self._verify({**self.arguments, **own})

    def _checked_answers(self, expected: Mapping[str, Any]) -> tuple[Any, ...]:
        """An answer for each output. None leaves that output to `verify`, or unchecked."""
        outputs = self._signature.outputs
        example = f"{{{next(iter(outputs), 'output')!r}: array}}"
        expect(isinstance(expected, Mapping), f"expected must be a dict, such as {example}")
        for name in expected.keys() - outputs.keys():
            raise unknown_name("output", name, outputs)
        answers = []
        for name, tensor in outputs.items():
            advice = "give its values, or None if it is scratch space"
            is_verified = self._verify and name in self._verify.names
            expect(name in expected or is_verified, f"expected lacks {name}: {advice}")
            if (answer := expected.get(name)) is not None:
                is_plain = is_value(answer) or isinstance(answer, list)
                answer = np.asarray(answer) if is_plain else _on_host(f"expected {name}", answer)
                if answer.size == tensor.size == 1:
                    answer = answer.reshape(tensor.shape)
                shapes = f"shape {answer.shape}, but {name} has {tensor.shape}"
                expect(answer.shape == tensor.shape, f"the expected {name} has {shapes}")
            answers.append(answer)
        checks_any = self._verify or any(answer is not None for answer in answers)
        expect(checks_any, "expected has no array, so nothing would be checked")
        return tuple(answers)


def _on_host(name: str, array: object) -> np.ndarray[Any, Any]:
    return adapter_for(name, array).to_host(array)
