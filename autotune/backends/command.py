"""Runs a compiler that is a program, and tells the source's faults from the machine's."""

import errno
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from autotune.backends.headers import Header, include_tree
from autotune.contract import CompileError, ResourceError

_TRACE = re.compile(
    r"^(\.+) (.+)\n|^Multiple include guards may.*\n(?:/(?!.*(?::\d+|\(\d+\)):).*\n)*", re.M
)
# A quoted line of the source, or an error in the source, may use any of these words.
_MACHINE_TROUBLE = re.compile(
    r"""^(?!\s|.*:\d+:\d+:\ (?:error|note):|.*\(\d+\):\ error|.*\ In\ ).*
    (?: No\ space\ left | Disk\ quota | File\ (?:size\ limit|too\ large) | Input/output\ error
      | Read-only\ file | [Oo]ut\ of\ memory | memory\ exhausted | Cannot\ allocate\ memory
      | failed\ to\ map\ segment | Resource\ temporarily | Too\ many\ open\ files
      | \b(?:Killed|Terminated|Interrupt|Hangup)\b | CPU\ time\ limit ).*""",
    re.MULTILINE | re.VERBOSE,
)
_EXHAUSTED = (errno.ENOMEM, errno.EAGAIN, errno.EMFILE, errno.ENFILE)


def run_compiler(
    label: str,
    command: Sequence[str],
    text: str,
    folder: Path | None = None,
    headers: list[Header] | None = None,
    links: Mapping[str, Path] | None = None,
) -> tuple[str, str]:
    """Its output and its messages, given `text` as input. The trace of `-H` goes to `headers`.

    `links` are names in `folder`, which the messages and the trace give as their targets.
    """
    # Messages are recognised in English, and the compiler's own files go where they are cleaned up.
    env = {**os.environ, "LC_ALL": "C"} | ({"TMPDIR": str(folder)} if folder else {})
    try:
        done = subprocess.run(
            command, input=text.encode(errors="replace"), cwd=folder, env=env, capture_output=True
        )
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) in _EXHAUSTED:
            raise ResourceError(f"{label} cannot be started: {error}") from None
        raise unusable(label, command[0]) from error
    log = os.fsdecode(done.stderr)
    for name, target in (links or {}).items():
        log = log.replace(f"{name}/", f"{target}/")
    if headers is not None:
        headers += include_tree([(len(dots) - 1, p) for dots, p in _TRACE.findall(log) if dots])
    message = os.fsencode(_TRACE.sub("", log)).decode(errors="replace").strip()
    if not done.returncode:
        return done.stdout.decode(errors="replace"), message
    if trouble := _MACHINE_TROUBLE.search(message):
        raise ResourceError(f"{label} could not finish: {trouble[0]}")
    if done.returncode < 0 or done.returncode - 128 in signal.valid_signals():  # As a shell has it.
        raise ResourceError(f"{label} was killed by signal {abs(done.returncode) % 128}")
    raise CompileError(message)


def unusable(label: str, command: str) -> ResourceError:
    return ResourceError(f"{label} {command!r} cannot be run; see `autotune doctor`")
