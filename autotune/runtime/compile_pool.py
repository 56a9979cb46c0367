"""Compiles kernels in parallel, each in a process that can be killed."""

import os
import queue
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from autotune.backends import open_backend
from autotune.backends.binaries import Binary, Compiler, build, stored_binary
from autotune.contract import CompileError, Kernel
from autotune.runtime.worker import Worker, WorkerLost

_MOST_PROCESSES = 16
_LEAST_PROCESSES = 4  # a batch of the search
_NICENESS = 10  # with more compilers than cores, the device's worker must still get one at once


class _Builder:
    def __init__(self, compiler: Compiler, niceness: int) -> None:
        self._compiler = compiler
        os.nice(niceness)

    def build(self, kernel: Kernel) -> Binary:
        return build(self._compiler, kernel)


class CompilePool:
    """Takes one job's share of the machine's cores."""

    def __init__(self, compiler: Compiler, timeout: float, jobs: int = 1) -> None:
        cores = open_backend("cpu").device.multiprocessors
        self.width = min(max(cores // jobs, _LEAST_PROCESSES), cores, _MOST_PROCESSES)
        self._compiler = compiler
        self._timeout = timeout
        self._threads = ThreadPoolExecutor(self.width)
        niceness = _NICENESS if jobs > 1 else 0
        self._workers = [Worker(_Builder, compiler, niceness) for _ in range(self.width)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        self._futures: dict[str, Future[Binary]] = {}
        for worker in self._workers:
            self._idle.put(worker)

    def submit(self, kernel: Kernel) -> Future[Binary]:
        """Start compiling, unless this kernel has been asked for already."""
        if kernel.identity not in self._futures:
            self._futures[kernel.identity] = self._threads.submit(self._build, kernel)
        return self._futures[kernel.identity]

    def clear_queue(self) -> None:
        """Forget the kernels on which no compiler has started."""
        self._futures = {key: job for key, job in self._futures.items() if not job.cancel()}

    def _build(self, kernel: Kernel) -> Binary:
        if binary := stored_binary(self._compiler, kernel):
            return binary
        worker = self._idle.get()
        try:
            built: Binary = worker.call("build", kernel, timeout=self._timeout)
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
