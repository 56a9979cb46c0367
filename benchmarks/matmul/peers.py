"""Times matmul against the better of cuBLAS and torch.compile, by the method of `autotune bench`.

CubeK's shapes run in every layout, with the stored results. The linear layers run untuned.
"""

import argparse
import contextlib
import statistics
import tempfile
from pathlib import Path
from unittest import mock

from autotune import paths
from autotune.backends import choose_backend
from autotune.catalogue import vary
from autotune.dispatch import forget_choices
from autotune.plugins.matmul.problems import LAYOUTS
from autotune.tuning.bench import Bench
from autotune.tuning.cases import select_cases

# Each has its tag in the catalogue, its dtype, its layouts, and whether it is tuned.
GROUPS = {
    "few_rows": ("few_rows", "float16", ["nt"], False),
    "gelu": ("gelu", "float16", ["nt"], False),
    "cubek": ("cubek", "float16", LAYOUTS, True),
    "float32": ("square", "float32", ["nn"], True),
}


@contextlib.contextmanager
def without_results():
    with (
        tempfile.TemporaryDirectory(prefix="autotune-") as empty,
        mock.patch.dict("os.environ", AUTOTUNE_CACHE_DIR=empty),
        mock.patch.object(paths, "SHIPPED_RESULTS", Path(empty, "shipped")),
    ):
        forget_choices()
        yield
    forget_choices()


def speedups(bench, tag, dtype, layout, known):
    """A vector is the same in both of its layouts, so `known` keeps what has been timed."""
    for case in select_cases(["matmul"], None, [tag], dtype, None):
        case = vary(case, layout=layout)
        if case.problem not in known:
            known[case.problem] = bench.measure(case)
        result = known[case.problem]
        ours, theirs = result.timing.time_us, {n: x.time_us for n, x in result.peers.items()}
        speedup = min(theirs.values()) / ours
        peers = ", ".join(f"{name} {us:.1f}" for name, us in theirs.items())
        print(f"{case.id:22} {layout} {ours:9.2f} µs {speedup:5.2f}×  {peers}", end="  ")
        print(
            f"({result.choice.origin}: {result.choice.config})",
            *result.peer_failures.items(),
            flush=True,
        )
        yield speedup


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(GROUPS), help=", ".join(GROUPS))
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    backend, _ = choose_backend(options.device)
    print(backend.device.name)
    for group in options.groups:
        (tag, dtype, layouts, is_tuned), known = GROUPS[group], {}
        with (
            contextlib.nullcontext() if is_tuned else without_results(),
            Bench(backend, peers=True, clock="device", seed=0) as bench,
        ):
            for layout in layouts:
                found = list(speedups(bench, tag, dtype, layout, known))
                mean = statistics.geometric_mean(found)
                print(f"{group} {layout}: {mean:.3f}× in the mean, {min(found):.2f}× at worst\n")
