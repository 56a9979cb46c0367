"""Run as a script, since Triton must be told to interpret before it is imported."""

import os
import subprocess
import sys
import types
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import autotune
from autotune.dispatch import forget_choices

DEVICE = sys.argv[1]
BLOCKS = [triton.Config({"BLOCK": block, "BUG": 0}) for block in (16, 32, 64)]


def buggy(bug):
    return triton.Config({"BLOCK": 32, "BUG": bug})


def grid(settings):
    return (128 // settings["BLOCK"],)


@triton.jit
def doubled(value):
    return 2 * value


@triton.jit
def twice(x, y, n, stride, BLOCK: tl.constexpr, BUG: tl.constexpr, EVEN: tl.constexpr = False):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.static_assert(BUG != 3)
    if BUG == 4:
        y += 1 << 40
    tl.store(y + at * stride, doubled(tl.load(x + at, at < n)) + (BUG == 1), at < n - (BUG == 2))


@triton.jit
def total(x, out, n, BLOCK: tl.constexpr, BUG: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + at, at < n, 0)) + BUG)


def rejected(kernel):
    return [c.kwargs["BUG"] for c, times in kernel.configs_timings.items() if times[0] > 1e9]


def wrong_configs_lose_even_if_first_and_an_added_one_alone_is_tried():
    x = torch.randn(100, device=DEVICE)
    y = 2 * x  # A config that skips an element leaves the right answer there.
    heuristic = triton.heuristics({"EVEN": lambda named: named["n"] % named["BLOCK"] == 0})
    configs = [buggy(1), *BLOCKS, buggy(2), buggy(3)]
    kernel = autotune.triton.autotune(configs, ["n"])(heuristic(twice))
    with pytest.warns(match="2 of 6 configs of twice_n100_float32 are wrong"):
        kernel[grid](x, y, 100, stride=1)
    assert sorted(rejected(kernel)) == [1, 2, 3]
    assert kernel.best_config in BLOCKS
    torch.testing.assert_close(y, 2 * x)

    later = autotune.triton.autotune(configs, ["n"])(heuristic(twice))
    later[grid](x, y, 100, 1)
    assert later.best_config == kernel.best_config
    assert not hasattr(later, "configs_timings")
    assert autotune.explain(later[grid], x, y, 100, 1).origin == "user"

    added = triton.Config({"BLOCK": 128, "BUG": 0}, maxnreg=64)
    more = autotune.triton.autotune([*configs, added], ["n"])(heuristic(twice))
    with pytest.warns(match="2 of 7"):
        more[grid](x, y, 100, 1)
    assert more.configs_timings.pop(added)[0] < 1e9
    assert more.configs_timings == kernel.configs_timings


def nothing_wins_without_a_majority_until_the_configs_are_mended():
    x, y = torch.randn(2, 100, device=DEVICE)
    with pytest.raises(autotune.AutotuneError, match="no majority"):
        autotune.triton.autotune(BLOCKS, ["n"])(twice)[(1,)](x, y, 99, 1)

    for _ in range(2):  # The second tuner must find no winner that the first has stored.
        with pytest.raises(autotune.AutotuneError, match="no majority"):
            autotune.triton.autotune([buggy(1), BLOCKS[0]], ["n"])(twice)[grid](x, y, 100, 1)
    for n in (100, 99):
        y.zero_()
        autotune.triton.autotune(BLOCKS, ["n"])(twice)[grid](x, y, n, 1)
        torch.testing.assert_close(y[:n], 2 * x[:n])


def a_fault_costs_one_config():
    x, y = torch.randn(2, 80, device=DEVICE)
    kernel = autotune.triton.autotune([*BLOCKS, buggy(4)], ["n"])(twice)
    kernel[grid](x, y, 80, 1)
    assert rejected(kernel) == [4]


def views_keep_their_strides_and_overlaps():
    memory = torch.randn(301, device=DEVICE)
    before, x, y = memory.clone(), memory[1:101], memory[101::2]
    kernel = autotune.triton.autotune([*BLOCKS, buggy(2)], ["n"])(twice)
    with pytest.warns(match="1 of 4"):
        kernel[grid](x, y, 100, 2)
    before[101::2] = 2 * x
    torch.testing.assert_close(memory, before)
    in_place = autotune.triton.autotune(BLOCKS, ["n"], restore_value=["y"])(twice)
    in_place[grid](x, x, 99, 1)
    torch.testing.assert_close(x[:99], 2 * before[1:100])


def triton_s_hooks_and_pruning_hold():
    x, out = torch.randn(100, device=DEVICE), torch.ones(1, device=DEVICE)
    prune = {"early_config_prune": lambda configs, named, **_: configs[1:]}
    kernel = autotune.triton.autotune([buggy(1), *BLOCKS], [], prune, reset_to_zero=["out"])(total)
    kernel[grid](x, out, 100)
    assert list(kernel.configs_timings).count(buggy(1)) == 0
    torch.testing.assert_close(out[0], x.sum())

    zeroing = [triton.Config(c.kwargs, pre_hook=lambda named: named["out"].zero_()) for c in BLOCKS]
    kernel = autotune.triton.autotune(zeroing, ["n"])(total)
    for _ in range(2):
        kernel[grid](x, out, 100)
    assert not rejected(kernel)
    torch.testing.assert_close(out[0], x.sum())


def an_output_that_holds_its_answer_may_round_differently_each_time():
    drifts = [0, 2e-6, -2e-6]  # The order of atomics can change a sum by this much.

    def nearly_zero(named):
        named["out"].fill_(drifts[0])
        drifts.append(drifts.pop(0))

    x = torch.linspace(-1, 1.02, 100, device=DEVICE)
    out = x.sum()[None]
    configs = [triton.Config(c.kwargs, pre_hook=nearly_zero) for c in [*BLOCKS, buggy(1)]]
    kernel = autotune.triton.autotune(configs, ["n"])(total)
    with pytest.warns(match="1 of 4"):
        kernel[grid](x, out, 100)
    assert rejected(kernel) == [1]


def a_key_waits_for_data_that_shows_something():
    x, y = torch.zeros(2, 50, device=DEVICE)
    kernel = autotune.triton.autotune(BLOCKS, ["n"])(twice)
    with pytest.warns(match="nothing but zeros"):
        kernel[grid](x, y, 50, 1)
    assert not kernel.cache
    kernel[grid](x + 1, y, 50, 1)
    assert len(kernel.cache) == 1


@triton.jit
def tiles(source, y, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tile = source.load([tl.program_id(0) * BLOCK, 0])
    tl.store(y + rows[:, None] * 32 + tl.arange(0, 32)[None, :], tile)


def a_hook_may_set_a_descriptor_s_tile():
    def set_tile(named):
        named["source"].block_shape = [named["BLOCK"], 32]

    configs = [triton.Config({"BLOCK": block}, pre_hook=set_tile) for block in (16, 32)]
    kernel = autotune.triton.autotune(configs, [])(tiles)
    x, y = torch.randn(2, 128, 32, device=DEVICE)
    kernel[grid](TensorDescriptor.from_tensor(x, [1, 32]), y)
    assert all(times[0] < 1e9 for times in kernel.configs_timings.values())
    assert torch.equal(x, y)


def a_pin_alone_decides():
    x, y = torch.randn(2, 70, device=DEVICE)
    declare = autotune.triton.autotune([buggy(3), *BLOCKS], ["n"])
    (kernel := declare(twice))[grid](x, y, 70, 1)
    pin = Path(os.environ["AUTOTUNE_CACHE_DIR"]).with_name("pin.json")
    export = [sys.executable, "-m", "autotune", "cache", "export", pin, "--device", DEVICE]
    subprocess.run(export, check=True)
    with mock.patch.dict(os.environ, AUTOTUNE_PIN=str(pin)):
        forget_choices()
        (pinned := declare(twice))[grid](x, y, 70, 1)
        assert pinned.best_config == kernel.best_config
        with pytest.warns(match="nothing current for twice_n69"):
            autotune.triton.autotune(BLOCKS, ["n"])(twice)[grid](x, y, 69, 1)


def a_capture_and_the_compiler_get_a_config_without_tuning():
    x, y, z = torch.randn(3, 64, device=DEVICE)
    kernel = autotune.triton.autotune(BLOCKS, ["n"])(twice)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel[grid](x, y, 64, 1)
    graph.replay()
    assert not kernel.cache
    assert torch.equal(y, 2 * x)

    @torch.compile(fullgraph=True)
    def compiled(x, z):
        kernel[grid](x, z, 64, 1, EVEN=False)  # Inductor fills in no default.

    compiled(x, z)
    assert torch.equal(z, 2 * x)


def a_tunable_function_may_launch_a_kernel():
    @autotune.tunable(space={"BLOCK": [32, 64], "BUG": [0, 1]}, outputs="y")
    def launch(x, y, *, BLOCK, BUG):
        twice[grid](x, y, len(x), 1, BLOCK, BUG)

    x = torch.randn(100, device=DEVICE)
    result = launch.tune(x, torch.empty_like(x), expected=2 * x)
    assert all((trial["outcome"] == "passed") != trial["BUG"] for trial in result.trials)


def bad_input_gets_one_sentence():
    with pytest.raises(ValueError, match="no parameter 'BLOK'; did you mean 'BLOCK'"):
        autotune.triton.autotune([triton.Config({"BLOK": 1})], ["n"])(twice)
    with pytest.raises(ValueError, match=r"goes above @triton\.jit"):
        autotune.triton.autotune(BLOCKS, ["n"])(grid)
    with pytest.raises(ValueError, match="BLOCK is set by the configs"):
        autotune.triton.autotune(BLOCKS, ["n"])(twice)[grid](None, None, 1, 1, BLOCK=1)


def the_compilers_fill_the_cache_that_a_launch_reads():
    """It needs no GPU, but no interpreter either."""
    from triton.backends.compiler import GPUTarget

    from autotune.runtime.compile_pool import CompilePool
    from autotune.triton.building import Call

    driver = types.SimpleNamespace(get_current_device=int, get_current_stream=int)
    driver.get_current_target = lambda: GPUTarget("cuda", 90, 32)
    triton.runtime.driver.set_active(driver)
    arguments = {"x": torch.ones(64), "y": torch.ones(64), "n": 64, "stride": 1}
    call = Call(twice, arguments, None, grid, autotune.Device("H100", "sm_90", 132, 90, 9999, 1))
    configs = [*BLOCKS[:2], triton.Config(BLOCKS[1].kwargs, num_stages=2)]
    builders = [call.builder(config) for config in configs]
    with CompilePool(120, most=1) as pool:
        built = [each.built([pool.start(job).result() for job in each.jobs()]) for each in builders]
        with pytest.raises(autotune.AutotuneError, match="static_assert"):
            pool.start(*call.builder(buggy(3)).jobs()).result()
    assert built[0].identity != built[1].identity == built[2].identity
    used = built[0].resources(call.device)
    assert (8 <= used.registers <= 32, used.spill_bytes, used.occupancy > 0) == (True, 0, True)
    hits = []
    triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
    twice.warmup(**arguments, grid=grid, **BLOCKS[0].all_kwargs())
    assert hits == [True]


warnings.filterwarnings("error", ".*(are wrong|waits for other data)")
for scenario in sys.argv[2:]:
    torch.manual_seed(0)
    globals()[scenario]()
