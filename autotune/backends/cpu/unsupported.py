"""Recognises the host compiler's complaints about CUDA that only a GPU can run."""

import re

from autotune.backends.host_code import host_part
from autotune.contract import Kernel

_GPU_HEADERS = r"(?:mma\.h|cu(?:da|b|te|tlass|rand)\S*|thrust/\S*|cooperative_groups/\S*)"
_FEATURES = {
    r"error: .*(?:\basm\b|constraint)|Assembler messages|<inline asm>": "inline PTX",
    rf"fatal error: '?({_GPU_HEADERS})(?:: No such file|' file not found)": "<{}>",
    r"error: .*'((?:cudaTextureObject|cudaSurfaceObject|tex[123]D|surf[123]D)\w*)'": "{}",
    r"error: (?:use of undeclared identifier )?'(__\w+|clock64)'(?: was not declared|$)": "{}",
    r"error: .*no member named '(\w+)'.*cooperative_groups": "cooperative groups' {}",
    r"error: .*cooperative_groups::.*no member named '(\w+)'": "cooperative groups' {}",
    r"error: '(\w+)' is not a member of '(?:cg|cooperative_groups)'": "cooperative groups' {}",
    r"error: expected primary-expression before '<'.*\n.*<<<": "launches from a kernel",
}


def explained(kernel: Kernel, message: str) -> str:
    """The compiler's `message`, after a sentence on what the CPU lacks, if that is the cause."""
    advice = []
    for pattern, feature in _FEATURES.items():
        if found := re.search(pattern, message, re.MULTILINE):
            advice.append(
                f"the CPU back end does not have {feature.format(*found.groups())}. Put it under "
                "`#ifdef __CUDA_ARCH__` with plain C++ under `#else`, or add "
                '`require(device.is_gpu, "...")` to the plan.'
            )
            break
    if part := host_part(kernel, message):
        advice.append(f'error: {part} needs compiler="nvcc" and a GPU; this is the CPU back end')
    return "\n".join([*advice, message])
