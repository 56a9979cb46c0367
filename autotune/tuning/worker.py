"""An object in another process, which can be killed when a kernel or a compiler misbehaves."""

import contextlib
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import Any, Self

from autotune.contract import AutotuneError

_BOOT = "from autotune.tuning.worker import serve; serve()"
_SETUP_SECONDS = 600.0
_SIGNALS = {signal.SIGSEGV: "illegal address", signal.SIGBUS: "illegal address"}


class WorkerLost(AutotuneError):
    """The process died, or was killed."""


class WorkerTimeout(WorkerLost):
    """The process did not answer in time, and was killed."""


class Worker:
    """Holds `factory(*args)` in a child process. After a loss, the next call starts another."""

    def __init__(self, factory: Callable[..., object], *args: object) -> None:
        self._recipe = factory, args
        self._child: _Child | None = None
        self._built = False

    @property
    def running(self) -> bool:
        return self._built

    def call(self, method: str, *args: object, timeout: float = _SETUP_SECONDS) -> Any:
        """Call a method of the object, and return its result or raise its error."""
        child = self._child = self._child or _Child()
        try:
            if not self._built:
                child.request(self._recipe, _SETUP_SECONDS)
                self._built = True
            return child.request((method, args), timeout)
        except BaseException:
            if not self._built or not child.in_step:
                self.stop()
            raise

    def stop(self) -> None:
        child, self._child, self._built = self._child, None, False
        if child:
            child.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class _Child:
    def __init__(self) -> None:
        self.in_step = True
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `kill`)
        lifeline, self._lifeline = os.pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOT, str(lifeline)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            pass_fds=[lifeline],
            start_new_session=True,  # Ctrl-C is the parent's to handle
            env={
                **os.environ,
                "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                "OPENBLAS_NUM_THREADS": "1",
            },
        )
        os.close(lifeline)

    def request(self, message: object, timeout: float) -> Any:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        self.in_step = False
        try:
            pickle.dump(message, requests, protocol=5)
            requests.flush()
            poll = select.poll()
            poll.register(replies, select.POLLIN)
            if not poll.poll(1000 * timeout):
                raise WorkerTimeout(f"no answer within {timeout:.0f} s")
            succeeded, result = pickle.load(replies)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            raise WorkerLost(self._last_words()) from None
        self.in_step = True
        if not succeeded:
            raise result
        return result

    def kill(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)  # the group includes its compiler
        self._process.wait()
        os.close(self._lifeline)
        for file in (self._process.stdin, self._process.stdout, self._log):
            with contextlib.suppress(OSError):
                assert file
                file.close()

    def _last_words(self) -> str:
        status = self._process.wait()
        printed = ""
        with contextlib.suppress(ValueError):  # another thread has already stopped the worker
            self._log.seek(0)
            printed = self._log.read()[-2000:].decode(errors="replace").strip()
        if status < 0:
            cause = _SIGNALS.get(signal.Signals(-status)) or signal.strsignal(-status)
        else:
            cause = f"exit status {status}"
        return f"{cause}: {printed}" if printed else str(cause)


def serve() -> None:
    """The child's side: build the object, then answer calls until the parent goes."""
    threading.Thread(target=_die_with_parent, args=(int(sys.argv[1]),), daemon=True).start()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a kernel's printf must not land among the replies
    target = None
    while True:
        action, args = pickle.load(sys.stdin.buffer)
        reply: tuple[bool, object]
        try:
            if target is None:
                target, reply = action(*args), (True, None)
            else:
                reply = True, getattr(target, action)(*args)
        except AutotuneError as error:
            reply = False, error
        except Exception as error:
            reply = False, AutotuneError(f"{type(error).__name__}: {error}")
        del args
        pickle.dump(reply, replies, protocol=5)
        replies.flush()


def _die_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)  # returns only when the parent's end closes, however the parent died
    os.killpg(0, signal.SIGKILL)
