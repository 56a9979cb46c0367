"""Compiles many plans in parallel, and runs them one at a time in processes that may crash."""

import contextlib
import math
import queue
import time
from concurrent.futures import ThreadPoolExecutor

from layer_timer import OPS, LayerTimer, label

from autotune.contract import AutotuneError, CompileError
from autotune.measure.candidate import CompiledPlan
from autotune.measure.checker import Mismatch
from autotune.measure.fixture import device_fixture
from autotune.runtime.compile_pool import CompilePool
from autotune.runtime.gpu_lock import gpu_lock
from autotune.runtime.worker import Worker

_COMPILE_SECONDS = 120
_CANDIDATE_SECONDS = 3
_PASS_SECONDS = 120  # cuDNN tries all of its algorithms, and some take seconds on a large layer.
_MOST_CRASHES = 2  # Each costs a new process, so that kind of kernel is then given up.
# Capturing a graph takes longer than timing it, so several processes take turns at the GPU.
_SCREENING_PROCESSES = 4


class Sweep:
    """`jobs` has a problem and its configs. All start to compile at once, in order."""

    def __init__(self, backend, jobs):
        self._pool = CompilePool(_COMPILE_SECONDS)
        self._backend, self._workers = backend, contextlib.ExitStack()
        self._crashes, self._jobs = {}, []
        for problem, configs in jobs:
            op = OPS[type(problem)]
            fixture = device_fixture(op, problem, 0, backend.device)
            plans = {config: op.plan(problem, backend.device, config) for config in configs}
            self._jobs.append((problem, fixture, plans))
            for plan in (fixture.reference, *plans.values()):
                self._compiling(plan)

    def screen(self, seconds=math.inf):
        """Yield each problem with the times of those of its configs that are right."""
        end, idle = time.monotonic() + seconds, queue.SimpleQueue()
        for _ in range(_SCREENING_PROCESSES):
            idle.put(self._worker())

        def screen_one(job):
            worker = idle.get()
            try:
                return job[0], self._screen(worker, *job) if time.monotonic() < end else {}
            finally:
                idle.put(worker)

        with ThreadPoolExecutor(_SCREENING_PROCESSES) as threads:
            yield from threads.map(screen_one, self._jobs)

    def time(self, with_cudnn):
        """Yield each problem with the time of its one config, and cuDNN's if it is wanted.

        A problem whose kernel fails is reported, and has no times.
        """
        worker = self._worker()
        for problem, fixture, plans in self._jobs:
            try:
                worker.call("start", with_cudnn)
                (candidate,) = map(self._compiled, plans.values())
                self._load(worker, problem, fixture)
                with gpu_lock(self._backend):
                    times = worker.call("time", candidate, with_cudnn, timeout=_PASS_SECONDS)
            except AutotuneError as error:
                print(f"{type(problem).__name__} {label(problem)} failed: {str(error)[:400]}")
                times = []
                if not isinstance(error, CompileError | Mismatch):
                    worker.stop()
            yield problem, times

    def _screen(self, worker, problem, fixture, plans):
        times, checked, loaded = {}, set(), False
        for config, plan in plans.items():
            kind = type(problem), config.algorithm, problem.groups > 1, max(problem.stride) > 1
            if self._crashes.get(kind, 0) >= _MOST_CRASHES:
                continue
            try:
                candidate = self._compiled(plan)
                if not loaded:
                    loaded = self._load(worker, problem, fixture)
                worker.call("capture", candidate, min(times.values(), default=10))
                unchecked = not checked.issuperset(plan.kernels)
                with gpu_lock(self._backend):
                    times[config] = worker.call("screen", unchecked, timeout=_CANDIDATE_SECONDS)
                checked.update(plan.kernels)
            except AutotuneError as error:
                print(f"{type(problem).__name__} {label(problem)}: {config}: {str(error)[:200]}")
                if not isinstance(error, CompileError | Mismatch):
                    self._crashes[kind], loaded = self._crashes.get(kind, 0) + 1, False
                    worker.stop()
        return times

    def _load(self, worker, problem, fixture):
        self._compiled(fixture.reference)  # The worker finds the binaries on disk.
        worker.call("start")
        with gpu_lock(self._backend):
            worker.call("load", problem, fixture)
        return True

    def _worker(self):
        worker = Worker(LayerTimer, self._backend.name)
        self._workers.callback(worker.stop)
        return worker

    def _compiling(self, plan):
        return [self._pool.submit(self._backend.compiler, kernel) for kernel in plan.kernels]

    def _compiled(self, plan):
        return CompiledPlan(plan, [job.result() for job in self._compiling(plan)])

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._workers.close()
        self._pool.__exit__()
