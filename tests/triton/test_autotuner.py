import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")


@pytest.fixture
def run(tmp_path):
    def run_scenarios(device, *scenarios, interpret):
        command = [sys.executable, Path(__file__).with_name("scenarios.py"), device, *scenarios]
        env = {
            "TRITON_INTERPRET": str(int(interpret)),
            "TRITON_CACHE_DIR": str(tmp_path / "triton"),
        }
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run_scenarios


@needs_triton
def test_it_takes_the_place_of_triton_s_tuner(run, backend):
    run(
        backend.name,
        "wrong_configs_lose_even_if_first_and_an_added_one_alone_is_tried",
        "nothing_wins_without_a_majority_until_the_configs_are_mended",
        "views_keep_their_strides_and_overlaps",
        "triton_s_hooks_and_pruning_hold",
        "an_output_that_holds_its_answer_may_round_differently_each_time",
        "a_key_waits_for_data_that_shows_something",
        "a_hook_may_set_a_descriptor_s_tile",
        "bad_input_gets_one_sentence",
        "a_pin_alone_decides",
        interpret=not backend.device.is_gpu,
    )


@needs_triton
def test_what_only_a_gpu_shows(run, gpu):
    run(
        gpu.name,
        "a_capture_and_the_compiler_get_a_config_without_tuning",
        "a_fault_costs_one_config",
        "a_tunable_function_may_launch_a_kernel",
        interpret=False,
    )


@needs_triton
def test_the_compilers_fill_the_cache_that_a_launch_reads(run):
    run("cpu", "the_compilers_fill_the_cache_that_a_launch_reads", interpret=False)


@needs_triton
def test_the_manual_s_examples_run(backend, tmp_path, pytestconfig):
    """Triton reads its kernels from a file, so the other pages' test cannot run these blocks."""
    pages = (pytestconfig.rootpath / name for name in ("docs/functions.md", "README.md"))
    blocks = [re.search(r"^```py\n(.*?)^```", page.read_text(), re.M | re.S)[1] for page in pages]
    (tmp_path / "uses.py").write_text("".join(blocks).replace('"cuda"', repr(backend.name)))
    env = os.environ | {"TRITON_INTERPRET": str(int(not backend.device.is_gpu))}
    done = subprocess.run([sys.executable, tmp_path / "uses.py"], env=env, capture_output=True)
    assert b"BLOCK: " in done.stdout, done.stderr


def test_without_triton_the_error_names_the_extra():
    script = "import sys, autotune; sys.modules['triton'] = None; autotune.triton"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "cuda-autotune[triton]" in done.stderr
