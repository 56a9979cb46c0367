"""An op's reference as launches, for problems that NumPy would take too long over."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from autotune.accuracy import Expected, HostArray, blind_spot
from autotune.accuracy.expected import truth_dtype
from autotune.backends.program import Program
from autotune.backends.protocol import Backend, Memory
from autotune.contract import (
    FLOATS,
    Device,
    Op,
    Plan,
    Signature,
    Tensor,
    Tolerance,
    UsageError,
)
from autotune.contract.declarations import expect
from autotune.measure.operands import conversion, downloaded

_SAMPLE = 2**16
_UNWRITTEN = 0x5A  # These bytes are huge as a float, so no candidate matches what is skipped.


def reference_plan(
    op: Op[Any], problem: object, device: Device, outputs: Mapping[str, Tensor]
) -> Plan:
    """The op's `device_reference`, between conversions from its inputs and to these `outputs`."""
    assert op.device_reference
    plan, inputs = op.device_reference(problem, device), op.tensors(problem).inputs
    expect(isinstance(plan, Plan), f"device_reference must return a Plan, not {plan!r}")
    names = {name: f"exact {name}" for name in (*inputs, *outputs)}
    exact = {
        names[name]: Tensor(x.shape, "float64" if x.dtype in FLOATS else x.dtype)
        for name, x in (*inputs.items(), *outputs.items())
    }

    launches = [
        *(conversion(device, n, x, names[n], exact[names[n]]) for n, x in inputs.items()),
        *(launch.renamed(names) for launch in plan.launches),
        *(conversion(device, names[n], exact[names[n]], n, x) for n, x in outputs.items()),
    ]
    zeroed = tuple(names.get(name, name) for name in plan.zeroed)
    return Plan(launches, {**plan.workspace, **exact}, zeroed)


def true_outputs(signature: Signature, tolerance: Tolerance) -> dict[str, Tensor]:
    """The tensors in which the reference's outputs are kept."""
    return {
        name: Tensor(x.shape, truth_dtype(x.dtype, tolerance))
        for name, x in signature.outputs.items()
    }


def computed(
    backend: Backend,
    plan: Plan,
    signature: Signature,
    tolerance: Tolerance,
    inputs: Mapping[str, Memory],
) -> dict[str, Memory]:
    """The `true_outputs`, from a `reference_plan` for them."""
    outputs = true_outputs(signature, tolerance)
    written = {
        name: backend.allocate(x.nbytes) for name, x in {**outputs, **plan.workspace}.items()
    }
    for memory in written.values():
        backend.fill(memory, _UNWRITTEN)
    addresses = {name: memory.address for name, memory in {**inputs, **written}.items()}
    program = Program(backend, plan, dataclasses.replace(signature, outputs=outputs))
    program.launch({**addresses, **signature.scalars}, backend.stream)
    backend.synchronize()
    return {name: written[name] for name in outputs}


def bounds_for(
    backend: Backend, truth: Mapping[str, Memory], signature: Signature, tolerance: Tolerance
) -> dict[str, Expected]:
    """Each output's bounds. Their `values` are a sample, unless each element needs its own."""

    def expected(name: str, values: HostArray) -> Expected:
        like = Tensor(values.shape, signature.outputs[name].dtype)
        return Expected.of(name, values, like, tolerance, None)

    found = {}
    for name, tensor in true_outputs(signature, tolerance).items():
        found[name] = expected(name, downloaded(backend, _sample_of(tensor), truth[name]))
        if isinstance(found[name].absolute, np.ndarray):
            found[name] = expected(name, downloaded(backend, tensor, truth[name]))
    if why := blind_spot({}, found):
        raise UsageError(f"{why}; tune on other data")
    return found


def _sample_of(tensor: Tensor) -> Tensor:
    """Evenly spaced elements. The step shares no factor with the size, so it visits each column."""
    step = max(tensor.size // _SAMPLE, 1)
    while np.gcd(step, tensor.size) > 1 and tensor.size:
        step += 1
    return Tensor((-(-tensor.size // step),), tensor.dtype, (step,))
