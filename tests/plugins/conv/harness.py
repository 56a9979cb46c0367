"""What the tests of single algorithms share."""

from autotune import Config, Device
from autotune.backends.program import Program
from autotune.catalogue import read_catalogue
from autotune.measure.checker import Checker
from autotune.measure.compare import Comparer
from autotune.measure.fixture import make_fixture
from autotune.plugins.conv import autotune_families
from autotune.plugins.conv.problems import Forward

H100 = Device("H100", "sm_90", 132, 90, 227 * 1024, 50 << 20)
(FAMILY,) = autotune_families()
CATALOGUE = read_catalogue(FAMILY.catalog, {op.name: op for op in FAMILY.ops})
OPS = {op.problem: op for op in FAMILY.ops}

WINDOW = {"batch": 2, "size": (11, 9), "kernel_size": 3, "stride": 2, "padding": 1}
DENSE = {**WINDOW, "in_channels": 24, "out_channels": 20}
FUSED = {"bias": True, "residual": True, "activation": "gelu"}
DEPTHWISE = Forward(**WINDOW, in_channels=8, out_channels=8, groups=8)
NARROW = {"tile_m": 16, "tile_n": 16, "warps_k": 4, "k_steps": 2}


def check(backend, problem, config, device=None):
    op = OPS[type(problem)]
    fixture = make_fixture(op, problem, seed=0)
    plan = op.plan(problem, device or backend.device, config)
    program = Program(backend, plan, fixture.signature)
    return Checker(backend, Comparer(backend), fixture).check(program, plan)


def name(value):
    return value.algorithm if isinstance(value, Config) else value.name
