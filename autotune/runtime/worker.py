"""An object in another process, which can be killed when a kernel or a compiler misbehaves."""

import contextlib
import os
import pickle
import resource
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import IO, Any, Self, cast

from autotune.contract import AutotuneError, ResourceError

_BOOT = "from autotune.runtime.worker import serve; serve()"
# The watchdog kills the group when its input closes, however the parent dies. A thread of the
# worker could not do this: it would need the interpreter's lock, which a stuck call may hold.
_WATCHDOG = ("/bin/sh", "-c", "read line; kill -s KILL 0")
SETUP_SECONDS = 600.0
_LONGEST_WAIT = 3600.0
_PIPE_BYTES = 1 << 16
_OUTPUT_TAIL_BYTES = 2000
_SIGNALS: dict[int, str] = {signal.SIGSEGV: "illegal address", signal.SIGBUS: "illegal address"}


class WorkerLost(AutotuneError):
    """The process died, or was killed."""


class WorkerTimeout(WorkerLost):
    """The process did not answer in time, and was killed."""


class WorkerKilled(WorkerLost, ResourceError):
    """The process could not start, or was killed from outside, as for want of memory."""


class Worker:
    """Holds `factory(*args)` in a child process. After a loss, the next call starts another."""

    def __init__(self, factory: Callable[..., object], *args: object) -> None:
        self._constructor = factory, args
        self._child: _Child | None = None
        self._built = False
        self._cancelled = False
        self._lock, self._starting = threading.Lock(), threading.Lock()

    @property
    def running(self) -> bool:
        return self._built

    def start(self) -> None:
        """Start the process and build the object, unless that is done. Any thread may do this."""
        with self._starting:
            if not self._built:
                self._request(self._constructor, SETUP_SECONDS)
                self._built = True

    def call(self, method: str, *args: object, timeout: float = SETUP_SECONDS) -> Any:
        """Call a method of the object, and return its result or raise its error."""
        self.start()
        return self._request((method, args), timeout)

    def _request(self, message: object, timeout: float) -> Any:
        with self._lock:
            if self._cancelled:
                raise WorkerLost("cancelled")
            child = self._child = self._child or _Child()
        try:
            return child.request(message, timeout)
        except BaseException:
            if not self._built or not child.synchronised:
                self.stop()
            raise

    def cancel(self) -> None:
        """Fail the call in progress, and all later ones. Any thread may do this."""
        with self._lock:
            self._cancelled = True
            if self._child:
                self._child.kill()

    def stop(self) -> None:
        with self._lock:
            child, self._child, self._built = self._child, None, False
        if child:
            child.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class _Child:
    """A process group: the worker, whatever it starts, and the watchdog that leads them."""

    def __init__(self) -> None:
        self.synchronised = True
        self._printed = b""
        try:
            # In a group of their own, these processes leave Ctrl-C to the parent.
            self._watchdog = subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, process_group=0)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                process_group=self._watchdog.pid,
                env={
                    **os.environ,
                    "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                    "OPENBLAS_NUM_THREADS": "1",
                },
            )
        except OSError as error:
            raise WorkerKilled(f"cannot start a worker: {error.strerror}") from error
        pipes = self._process.stdin, self._process.stdout, self._process.stderr
        self._requests, self._replies, self._log = cast(tuple[IO[bytes], ...], pipes)
        os.set_blocking(self._log.fileno(), False)

    def request(self, message: object, timeout: float) -> Any:
        self.synchronised, self._printed = False, b""
        try:
            pickle.dump(message, self._requests, protocol=5)
            self._requests.flush()
            self._await_reply(timeout)
            succeeded, result = pickle.load(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise self._cause_of_death() from None
        self.synchronised = True
        if not succeeded:
            raise result
        return result

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # All may be dead already.
            os.killpg(self._watchdog.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        for process in (self._process, self._watchdog):
            with contextlib.suppress(BrokenPipeError):
                process.__exit__(None, None, None)
            process.wait()

    def _await_reply(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        with selectors.PollSelector() as pipes:
            pipes.register(self._replies, selectors.EVENT_READ)
            pipes.register(self._log, selectors.EVENT_READ)
            while True:
                left = deadline - time.monotonic()
                ready = [key.fileobj for key, _ in pipes.select(min(left, _LONGEST_WAIT))]
                if self._log in ready:
                    self._read_output()
                if self._replies in ready:
                    return
                if left <= 0:
                    raise WorkerTimeout(f"no answer within {timeout:g} s")

    def _read_output(self) -> None:
        """Keep only the end of what the worker prints: a kernel may print for ever."""
        with contextlib.suppress(BlockingIOError):
            news = os.read(self._log.fileno(), _PIPE_BYTES)
            self._printed = (self._printed + news)[-_OUTPUT_TAIL_BYTES:]

    def _cause_of_death(self) -> WorkerLost:
        self.kill()
        status = self._process.wait()
        self._read_output()
        if status < 0:
            cause = _SIGNALS.get(-status) or str(signal.strsignal(-status)).lower()
        else:
            cause = f"exit status {status}"
        printed = self._printed.decode(errors="replace").strip()
        loss = WorkerKilled if -status in (signal.SIGKILL, signal.SIGTERM) else WorkerLost
        return loss(f"{cause}: {printed}" if printed else cause)


def is_worker() -> bool:
    """Whether this process is one."""
    return _BOOT in sys.orig_argv


def serve() -> None:
    """The child's side: build the object, then answer calls until it is killed."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Crashes are routine here.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A kernel's printf must not land among the replies.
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
        except MemoryError:
            reply = False, ResourceError("the host is out of memory")
        except (Exception, SystemExit) as error:
            reply = False, AutotuneError(f"{type(error).__name__}: {error}")
        del args
        pickle.dump(reply, replies, protocol=5)
        replies.flush()
        del reply  # An error's traceback holds on to device memory.
