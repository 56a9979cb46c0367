"""Compiles kernels in parallel, each in a process that can be killed."""

import os
import queue
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from autotune.backends import open_backend
from autotune.backends.binaries import Binary, Compiler, build, stored_binary
from autotune.contract import CompileError, Kernel, ResourceError
from autotune.runtime.worker import Worker, WorkerKilled, WorkerLost

_MOST_PROCESSES = 16
_LEAST_PROCESSES = 4  # One batch of the search has this many candidates.
_NICENESS = 10  # With more compilers than cores, the device worker must still get a core at once.


class Job:
    """A piece of compiling, which is sent to one of the pool's processes."""

    key: object
    """Jobs with equal keys are done once."""
    uses_device = False
    """Whether it runs kernels, so that nothing can be timed meanwhile."""

    def stored(self) -> Any:
        """The result, if it can be had without compiling."""

    def run(self) -> Any:
        raise NotImplementedError

    def lost(self, error: WorkerLost) -> Any:
        """The result, or the error, if the process died or hung."""
        kind = ResourceError if isinstance(error, WorkerKilled) else CompileError
        raise kind(f"the compiler was stopped: {error}") from None


class KernelJob(Job):
    def __init__(self, compiler: Compiler, kernel: Kernel) -> None:
        self.key, self._compiler, self._kernel = (compiler, kernel.identity), compiler, kernel

    def stored(self) -> Binary | None:
        return stored_binary(self._compiler, self._kernel)

    def run(self) -> Binary:
        return build(self._compiler, self._kernel)


class _Builder:
    def __init__(self, niceness: int) -> None:
        os.nice(niceness)

    def run(self, job: Job) -> Any:
        return job.run()


class CompilePool:
    """Takes one job's share of the machine's cores."""

    def __init__(self, timeout: float, jobs: int = 1, most: int = _MOST_PROCESSES) -> None:
        cores = open_backend("cpu").device.multiprocessors
        self.width = min(max(cores // jobs, _LEAST_PROCESSES), cores, most)
        self._timeout = timeout
        self._threads = ThreadPoolExecutor(self.width)
        self._workers = [Worker(_Builder, _NICENESS if jobs > 1 else 0) for _ in range(self.width)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        self._futures: dict[object, Future[Any]] = {}
        self._on_device: list[Future[Any]] = []
        for worker in self._workers:
            self._idle.put(worker)

    def submit(self, compiler: Compiler, kernel: Kernel) -> Future[Binary]:
        return self.start(KernelJob(compiler, kernel))

    def start(self, job: Job) -> Future[Any]:
        """Start the job, unless it has been asked for already."""
        future = self._futures.get(job.key)
        if not future or (future.done() and isinstance(future.exception(), ResourceError)):
            future = self._futures[job.key] = self._threads.submit(self._run, job)
            self._on_device += [future] * job.uses_device
        return future

    def on_device(self) -> list[Future[Any]]:
        """The unfinished jobs that run kernels."""
        self._on_device = [future for future in self._on_device if not future.done()]
        return self._on_device

    def clear_queue(self) -> None:
        """Forget the jobs on which no compiler has started."""
        self._futures = {key: job for key, job in self._futures.items() if not job.cancel()}

    def _run(self, job: Job) -> Any:
        if result := job.stored():
            return result
        worker = self._idle.get()
        try:
            return worker.call("run", job, timeout=self._timeout)
        except WorkerLost as error:
            return job.lost(error)
        finally:
            self._idle.put(worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.cancel()
        self._threads.shutdown()
        for worker in self._workers:
            worker.stop()
