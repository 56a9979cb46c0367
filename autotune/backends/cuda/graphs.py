"""Follows captured graphs, so that what one may use lasts as long as it does, and no longer."""

import ctypes
import threading
from typing import NamedTuple

from cuda.bindings import driver

from autotune.backends.cuda.driver import call, failure
from autotune.backends.protocol import Stream

_SEMAPHORE_BYTES = 64

_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p
_lock = threading.Lock()


class _Graph(NamedTuple):
    number: int
    end: ctypes.c_void_p
    """A semaphore that is posted when the graph is gone."""
    owners: list[object]


_graphs: dict[int, _Graph] = {}
"""By the id of its capture."""


def keep_with_graph(stream: Stream, owners: list[object]) -> None:
    """Hold `owners` for the graph that `stream` is capturing. A later capture lets go of them."""
    _captured_by(stream).owners.extend(owners)


def number_of_graph(stream: Stream) -> int:
    """A number that only the graph that `stream` is capturing has, for as long as it lasts."""
    return _captured_by(stream).number


def _captured_by(stream: Stream) -> _Graph:
    status, _, capture, graph, *_ = driver.cuStreamGetCaptureInfo(stream)
    if status:
        raise failure(status)
    with _lock:
        if int(capture) not in _graphs:
            _drop_destroyed_graphs()
            free = set(range(len(_graphs) + 1)) - {each.number for each in _graphs.values()}
            _graphs[int(capture)] = _Graph(min(free), _posted_at_the_end_of(graph), [])
        return _graphs[int(capture)]


def _posted_at_the_end_of(graph: object) -> ctypes.c_void_p:
    # The driver's own thread tells of the end, even after Python has shut down, so it calls only C.
    semaphore = ctypes.c_void_p(_libc.malloc(_SEMAPHORE_BYTES))
    _libc.sem_init(semaphore, 0, 0)
    post = driver.CUhostFn(ctypes.cast(_libc.sem_post, ctypes.c_void_p).value)
    flags = driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
    watcher = call(driver.cuUserObjectCreate, semaphore.value, post, 1, flags)
    move = driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
    call(driver.cuGraphRetainUserObject, graph, watcher, 1, move)
    return semaphore


def _drop_destroyed_graphs() -> None:
    for capture, graph in list(_graphs.items()):
        if _libc.sem_trywait(graph.end) == 0:
            _libc.free(graph.end)
            del _graphs[capture]
