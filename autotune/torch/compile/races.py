"""Times a layer's kernel against PyTorch's, and keeps the times in the cache, a file for each."""

import hashlib
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
import torch

from autotune.backends.protocol import Backend
from autotune.contract import Device
from autotune.dispatch import Choice
from autotune.paths import cache_dir
from autotune.runtime.gpu_lock import gpu_lock
from autotune.store import problem_fields, user_store
from autotune.store.files import write_file

_CALLS = 10
_ROUNDS = 9

Call = Callable[[], object]


class Race(msgspec.Struct, frozen=True):
    config: str
    time_us: float
    pytorch_us: float


def remembered(choice: Choice, device: Device) -> Race | None:
    try:
        return msgspec.json.decode(_path(choice, device).read_bytes(), type=Race)
    except (OSError, ValueError, msgspec.DecodeError):  # A damaged file costs only another race.
        return None


def remember(choice: Choice, device: Device, race: Race) -> None:
    write_file(_path(choice, device), msgspec.json.encode(race))


def is_settled(choice: Choice, device: Device) -> bool:
    """Whether the problem is tuned on today's source, and that config has been raced."""
    race = remembered(choice, device)
    return choice.time_us is not None and race is not None and race.config == str(choice.config)


def run(choice: Choice, backend: Backend, ours: Call, theirs: Call) -> None:
    with gpu_lock(backend):
        timers = [_timer(call, backend) for call in (ours, theirs)]
        # Alternating exposes both to the same clocks.
        rounds = [[timer() for timer in timers] for _ in range(_ROUNDS)]
    race = Race(str(choice.config), *map(statistics.median, zip(*rounds, strict=True)))
    remember(choice, backend.device, race)


def digest() -> str:
    """Changes with any race, so that Inductor does not reuse a graph from before it."""
    files = sorted((cache_dir() / "races").glob("*/*.json"))
    return hashlib.sha256(repr([(x, x.stat().st_mtime_ns) for x in files]).encode()).hexdigest()


def _path(choice: Choice, device: Device) -> Path:
    problem = msgspec.json.encode(problem_fields(choice.problem), order="sorted")
    name = f"{choice.op}-{hashlib.sha256(problem).hexdigest()[:16]}.json"
    return cache_dir() / "races" / user_store().path(device).stem / name


def _timer(call: Call, backend: Backend) -> Callable[[], float]:
    """A function that gives the call's time in µs. On a GPU it replays a CUDA graph."""
    call()  # The first call compiles, and has cuDNN choose.
    if not backend.device.is_gpu:
        return lambda: _host_time(call)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(backend.name)
    with torch.cuda.device(backend.name), torch.cuda.graph(graph, stream=stream):
        for _ in range(_CALLS):
            call()

    def replay() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        with torch.cuda.stream(stream):
            graph.replay()  # It keeps the GPU busy while the timed replay is queued.
            start.record()
            graph.replay()
            end.record()
        end.synchronize()
        return 1000 * float(start.elapsed_time(end)) / _CALLS

    return replay


def _host_time(call: Call) -> float:
    start = time.perf_counter()
    call()
    return 1e6 * (time.perf_counter() - start)
