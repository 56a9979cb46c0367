"""What both CUDA compilers share: the architecture's name, and the report of ptxas."""

import re

from autotune.backends.binaries import Binary, described
from autotune.contract import CompileError, Kernel

# Code with this note has been seen to copy accumulators before their wait, and so to be wrong.
_WAIT_INJECTED = "warpgroup.wait is injected"


def architecture(capability: int) -> str:
    """Hopper's own instructions, such as wgmma, need the "a" target."""
    return "sm_90a" if capability == 90 else f"sm_{capability}"


def reported(kernel: Kernel, image: bytes, symbol: str, report: str) -> Binary:
    """The binary of a cubin, with the resources that the report gives for `symbol`."""
    if _WAIT_INJECTED in report and dict(kernel.defines).get("AUTOTUNE_STRICT_WGMMA") != "0":
        raise CompileError(
            "error: ptxas moves accumulators while wgmma may write them; wait for the wgmma "
            "before they are used, or define AUTOTUNE_STRICT_WGMMA as 0 to take this code"
        )
    # ptxas reports on every kernel of the source in turn.
    own = report.partition(f"entry function '{symbol}'")[2].partition("Compiling entry")[0]
    return described(
        image,
        symbol,
        registers=_largest(r"Used (\d+) registers", own),
        spilled_bytes=_largest(r"(\d+) bytes spill stores", own),
        shared_bytes=_largest(r"(\d+) bytes smem", own),
    )


def _largest(pattern: str, report: str) -> int:
    return max(map(int, re.findall(pattern, report)), default=0)
