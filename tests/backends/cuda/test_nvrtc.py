"""Every built-in algorithm compiles for each generation of GPU. This needs no driver."""

import pytest

from autotune import Device
from autotune.backends.binaries import build
from autotune.catalogue import read_catalogue
from autotune.contract import Rejected
from autotune.measure.compare import compare_plan
from autotune.registry import load_registry

pytest.importorskip("cuda.bindings")
from autotune.backends.cuda.nvrtc import Nvrtc

REGISTRY = load_registry()
SHARED_KIB = {75: 64, 80: 163, 90: 227, 120: 99}


def gpu_model(capability):
    shared_bytes = SHARED_KIB[capability] << 10
    return Device("GPU", f"sm_{capability}", 132, capability, shared_bytes, 50 << 20)


def first_plan(op, problem, device, algorithm):
    for config in op.configs():
        if config.algorithm == algorithm:
            try:
                return op.plan(problem, device, config)
            except Rejected:
                continue
    return None


@pytest.mark.parametrize("capability", SHARED_KIB)
@pytest.mark.parametrize("family", REGISTRY.families)
def test_every_algorithm_compiles_for_every_dtype(family, capability):
    device, kernels = gpu_model(capability), {}
    for op in REGISTRY.families[family].ops:
        for problem in op.samples:
            op.default_config(problem, device)  # every GPU must have some way to run it
            for algorithm in op.algorithms:
                plan = first_plan(op, problem, device, algorithm)
                for kernel in plan.kernels if plan else ():
                    kernels.setdefault((kernel.source, kernel.name, problem.dtype), kernel)
    assert kernels
    for kernel in kernels.values():
        assert build(Nvrtc(capability), kernel).image.startswith(b"\x7fELF")


@pytest.mark.parametrize("capability", SHARED_KIB)
def test_the_comparison_compiles(capability):
    (kernel,) = compare_plan(gpu_model(capability), "bfloat16", "float32").kernels
    assert build(Nvrtc(capability), kernel).registers > 0


def test_the_pool_defaults_do_not_spill():
    device = gpu_model(90)
    for case in read_catalogue(REGISTRY.families["pool"].catalog, REGISTRY.ops):
        plan = case.op.plan(case.problem, device, case.op.default_config(case.problem, device))
        assert not any(build(Nvrtc(90), kernel).spilled_bytes for kernel in plan.kernels)
