"""The config that is named is the code that runs."""

import numpy as np
import pytest

from autotune import AutotuneError, Source, TunableKernel
from autotune.backends import open_backend
from autotune.backends.binaries import build

KERNEL = "__global__ void k(int* y) { y[0] = TILE; }\n"


def declare(source, name="k", space=None, **more):
    space = space or {"TILE": [4, 8]}
    return TunableKernel(source, name, args="y", outputs="y", space=space, block=1, grid=1, **more)


def result(kernel, **config):
    kernel(y := np.zeros(1, np.int32), config=config)
    return y[0]


@pytest.fixture(params=["cpu", "nvrtc"])
def compiler(request):
    is_cpu = request.param == "cpu"
    return open_backend("cpu").compiler if is_cpu else request.getfixturevalue("nvrtc")


@pytest.mark.parametrize(
    ("lines", "place"),
    [
        ("/* Two\nlines. */\n#ifndef TUNED\n  # define TILE 4\n#endif", "k.cu:4"),
        ("#undef TILE\nconstexpr int TILE = 1;", "k.cu:1"),
        ('#include "tile.h"', "tile.h:2"),
        ("#define TILE 1\ntemplate <int TILE> struct Unused;", "k.cu:1"),
    ],
)
def test_a_line_that_overrides_a_tunable_is_named(compiler, tmp_path, lines, place):
    (tmp_path / "tile.h").write_text("#pragma once\n#define TILE 1.5f\n")
    (tmp_path / "k.cu").write_text(f"{lines}\n{KERNEL}")
    with pytest.raises(AutotuneError, match=f"{place} overrides TILE"):
        build(compiler, Source(tmp_path / "k.cu").kernel("k", TILE=4))


def test_a_default_that_does_not_apply_is_no_override():
    defaults = """#ifndef TILE
    #define TILE 1
    #endif
    #if !defined(TUNED) || 0
    #define TILE 2
    #endif
    // #define TILE 3
    template <int n> __global__ void k(int* y) { y[0] = n + TILE; }"""
    assert result(declare(defaults, "k<TILE>", options="-DTUNED"), TILE=8) == 16
    assert result(declare(KERNEL + "#undef TILE"), TILE=8) == 8


@pytest.mark.parametrize("option", ["-DTILE=4", "-D TILE", "-UTILE", "--undefine-macro TILE"])
def test_an_option_that_overrides_a_tunable_is_refused(option):
    with pytest.raises(ValueError, match="overrides TILE"):
        declare(KERNEL, options=[option])


def test_a_tunable_may_share_its_name_with_a_template_parameter(nvrtc):
    text = """struct Wide { char bytes[100]; };
    template <int STEP, class UNIT> __device__ int step() { return STEP * sizeof(UNIT); }
    template <const int TILE, typename T = char>
    __global__ void k(int* y) { y[0] = TILE + sizeof(T) + step<STEP, UNIT>(); }"""
    config = {"TILE": 8, "T": "Wide", "STEP": 1000, "UNIT": "short"}
    space = {name: [value] for name, value in config.items()}
    assert result(declare(text, "k<TILE, T>", space)) == 2108
    assert "Li8E4Wide" in build(nvrtc, Source.inline(text).kernel("k<TILE, T>", **config)).symbol


def test_a_template_parameter_in_a_condition_is_refused():
    text = "template <int TILE> __global__ void k(int* y) {\n#if TILE > 4\ny[0] = 1;\n#endif\n}"
    with pytest.raises(AutotuneError, match=r":\d+ tests TILE, which is a template parameter"):
        result(declare(text, "k<TILE>"), TILE=8)


@pytest.mark.parametrize("name", ["k<4>", "k<>"])
def test_a_kernel_s_name_must_pass_the_tunable_to_its_parameter(name):
    with pytest.raises(AutotuneError, match="template parameter TILE hides the tunable"):
        result(declare(f"template <int TILE = 4> {KERNEL}", name), TILE=8)


def test_tuning_stops_at_an_override_even_if_one_config_has_its_value():
    with pytest.raises(AutotuneError, match=r":\d+ overrides TILE"):
        declare(f"#define TILE 4\n{KERNEL}").tune(np.zeros(1, np.int32), verify=lambda y: y[0])


def test_a_header_that_is_only_asked_about_counts_when_it_comes_and_goes(tmp_path):
    (path := tmp_path / "k.cu").write_text(
        f'#if __has_include("here.h")\n#define N 1\n#else\n#define N 0\n#endif\n'
        f"{KERNEL.replace('TILE', 'N')}"
    )
    assert result(declare(path), TILE=4) == 0
    (tmp_path / "here.h").touch()
    assert result(declare(path), TILE=4) == 1
    (tmp_path / "here.h").unlink()
    assert result(declare(path), TILE=4) == 0
