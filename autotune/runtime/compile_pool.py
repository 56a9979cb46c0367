"""Compiles kernels in parallel, each in a process that can be killed."""

import os
import queue
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from autotune.backends import open_backend
from autotune.backends.binaries import Binary, Compiler, build, stored_binary
from autotune.contract import CompileError, Kernel, ResourceError
from autotune.runtime.worker import Worker, WorkerKilled, WorkerLost

_MOST_PROCESSES = 16
_LEAST_PROCESSES = 4  # One batch of the search has this many candidates.
_NICENESS = 10  # With more compilers than cores, the device worker must still get a core at once.


class _Builder:
    build = staticmethod(build)

    def __init__(self, niceness: int) -> None:
        os.nice(niceness)


class CompilePool:
    """Takes one job's share of the machine's cores."""

    def __init__(self, timeout: float, jobs: int = 1) -> None:
        cores = open_backend("cpu").device.multiprocessors
        self.width = min(max(cores // jobs, _LEAST_PROCESSES), cores, _MOST_PROCESSES)
        self._timeout = timeout
        self._threads = ThreadPoolExecutor(self.width)
        self._workers = [Worker(_Builder, _NICENESS if jobs > 1 else 0) for _ in range(self.width)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        self._futures: dict[tuple[Compiler, object], Future[Binary]] = {}
        for worker in self._workers:
            self._idle.put(worker)

    def submit(self, compiler: Compiler, kernel: Kernel) -> Future[Binary]:
        """Start compiling, unless this kernel has been asked for already."""
        future = self._futures.get(key := (compiler, kernel.identity))
        if not future or (future.done() and isinstance(future.exception(), ResourceError)):
            future = self._futures[key] = self._threads.submit(self._build, compiler, kernel)
        return future

    def clear_queue(self) -> None:
        """Forget the kernels on which no compiler has started."""
        self._futures = {key: job for key, job in self._futures.items() if not job.cancel()}

    def _build(self, compiler: Compiler, kernel: Kernel) -> Binary:
        if binary := stored_binary(compiler, kernel):
            return binary
        worker = self._idle.get()
        try:
            built: Binary = worker.call("build", compiler, kernel, timeout=self._timeout)
        except WorkerKilled as error:
            raise ResourceError(f"the compiler was stopped: {error}") from None
        except WorkerLost as error:
            raise CompileError(f"the compiler was stopped: {error}") from None
        finally:
            self._idle.put(worker)
        return built

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.cancel()
        self._threads.shutdown()
        for worker in self._workers:
            worker.stop()
