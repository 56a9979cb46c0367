"""A temporary folder that is removed even if this process is killed."""

import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from autotune.contract import ResourceError

# The shell's input closes however we end. A second try takes what a dying compiler still wrote.
_REMOVE = ("/bin/sh", "-c", 'read line; command -p rm -rf "$0" || command -p rm -rf "$0"')


@contextmanager
def scratch_folder() -> Iterator[Path]:
    try:
        folder = Path(tempfile.gettempdir(), f"autotune-{uuid.uuid4().hex}")
        # In a session of its own, the shell is spared by Ctrl-C and by a kill of our group.
        with subprocess.Popen(
            [*_REMOVE, folder], stdin=subprocess.PIPE, start_new_session=True
        ) as shell:
            try:
                folder.mkdir(0o700)
                yield folder
            finally:
                shell.communicate(b"\n")  # A forked child may hold the pipe open.
    except OSError as error:
        raise ResourceError(f"cannot use a temporary folder: {error}") from None
