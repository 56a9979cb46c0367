"""Compiler options, as people write them for NVRTC or nvcc."""

import re
import shlex
from collections.abc import Sequence

# These take a value, which may follow a space.
_TAKES_VALUE = re.compile(r"-D|-U|-Xptxas|--?((?:un)?define-macro|ptxas-options|maxrregcount|std)")
_DEFINE = re.compile(r"(?:-D=?|--define-macro=)([A-Za-z_]\w*)(?:=(.*[^\\\n]|))?", re.ASCII)
_HOST_OPTIMISATION = re.compile(r"-O\d")  # NVRTC always optimises, and refuses nvcc's option.
_REFUSED = {
    r"-I|--?include-path|--?pre-include|-include": "give the Source `include_dirs`, and #include",
    r"-arch|--gpu-architecture|-gencode": "the device decides the architecture",
    r"-D|--define-macro": "a macro is -DNAME or -DNAME=value, on one line",
    r"[^-]|$": "write each as -name or --name=value",
}


def parse_options(options: Sequence[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """The macros that `options` define, and the rest as NVRTC takes them."""
    if not all(isinstance(option, str) for option in options):
        raise TypeError(f"each compiler option must be a string, not {options!r}")
    defines, flags = {}, []
    words = (word for option in options for word in shlex.split(option))
    for word in words:
        option = f"{word}={next(words, '')}" if _TAKES_VALUE.fullmatch(word) else word
        if define := _DEFINE.fullmatch(option):
            defines[define[1]] = "1" if define[2] is None else define[2]
        elif not _HOST_OPTIMISATION.fullmatch(option):
            for pattern, advice in _REFUSED.items():
                if re.match(pattern, option):
                    raise ValueError(f"{option!r} cannot be a compiler option: {advice}")
            flags.append(option)
    return defines, tuple(flags)
