"""Compiles an op's kernels for a GPU that need not be there, and reports what each one uses."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autotune.backends.binaries import Compiler
from autotune.conformance.coverage import Coverage
from autotune.conformance.runner import Filter, chosen_ops, parse_config
from autotune.contract import (
    WIDEST_ALIGNMENT,
    CompileError,
    Device,
    DeviceError,
    Family,
    UsageError,
)
from autotune.runtime.compile_pool import CompilePool
from autotune.runtime.plugin_errors import plugin_code

# The most shared memory of one block, in KiB. Other architectures are given the usual 99.
_SHARED_KIB = {50: 48, 52: 48, 60: 48, 61: 48, 70: 96, 75: 64, 80: 163, 87: 163}
_SHARED_KIB |= dict.fromkeys((90, 100, 103, 110), 227)
_MULTIPROCESSORS, _L2_BYTES = 108, 40 << 20  # Plans need some size of card, and this is an A100's.


@dataclass(frozen=True)
class Usage:
    """One kernel, under the first config that launched it."""

    op: str
    config: str
    kernel: str
    registers: int = 0
    spilled_bytes: int = 0
    shared_bytes: int = 0
    """Static and dynamic together."""
    error: str = ""


def device_model(architecture: str) -> Device:
    if not (named := re.fullmatch(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)a?", architecture.lower())):
        raise UsageError(f"the architecture must be like sm_80, not {architecture!r}")
    capability = int(named[1] + named[2])
    name, shared_bytes = f"sm_{capability}", _SHARED_KIB.get(capability, 99) << 10
    return Device(name, name, _MULTIPROCESSORS, capability, shared_bytes, _L2_BYTES)


def compiler_for(device: Device) -> Compiler:
    try:
        from autotune.backends.cuda.nvrtc import Nvrtc
    except ImportError:
        raise DeviceError(f"{device.name} needs NVRTC: install autotune's nvrtc extra") from None
    return Nvrtc(device.capability)


def compile_for(
    device: Device, families: Sequence[Family], only: Filter, seed: int, timeout: float
) -> Iterator[Usage]:
    """The kernels are those that `check` would run on such a device."""
    compiler, seen = compiler_for(device), set()
    with CompilePool(timeout) as pool:
        for _, op in chosen_ops(families, only):
            samples = {n: p for n, p in enumerate(op.samples, 1) if only.sample in (None, n)}
            if not samples:
                raise UsageError(f"{op.name} has {len(op.samples)} samples, and none was chosen")
            with plugin_code("planning"):
                coverage = Coverage(op, samples, device, only.alignment)
                if only.config:
                    runs = list(coverage.runs_of([parse_config(op, only.config)]))
                else:
                    defaults = ((n, op.default_config(p, device)) for n, p in samples.items())
                    firsts = (coverage.run(n, WIDEST_ALIGNMENT, config) for n, config in defaults)
                    runs = coverage.covering([run for run in firsts if run], set(), seed)
            for reason, run in coverage.raised.items():
                yield Usage(op.name, str(run.config), "", error=f"plan raised: {reason}")
            if not (runs or coverage.raised):
                raise UsageError(f"--config {only.config}: its plan rejects the chosen samples")
            launches = [(run.config, launch) for run in runs for launch in run.plan.launches]
            jobs = [pool.submit(compiler, launch.kernel) for _, launch in launches]
            for (config, launch), job in zip(launches, jobs, strict=True):
                if job in seen:
                    continue
                seen.add(job)
                names = op.name, str(config), launch.kernel.name
                try:
                    binary = job.result()
                except CompileError as error:
                    yield Usage(*names, error=str(error))
                    continue
                shared = binary.shared_bytes + launch.shared_bytes
                excess = f"it needs more than the {device.shared_bytes:,} bytes of shared memory"
                fault = excess if shared > device.shared_bytes else ""
                yield Usage(*names, binary.registers, binary.spilled_bytes, shared, fault)
