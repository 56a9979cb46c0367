"""Keeps memory alive for as long as a captured graph may use it."""

import ctypes
import threading

from cuda.bindings import driver

from autotune.backends.cuda.driver import call, failure
from autotune.backends.protocol import Stream

_SEMAPHORE_BYTES = 64

_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p
_lock = threading.Lock()
_kept: dict[int, tuple[ctypes.c_void_p, list[object]]] = {}
"""By a capture's id: a semaphore that is posted when its graph is gone, and what it holds."""


def keep_with_graph(stream: Stream, owners: list[object]) -> None:
    """Hold `owners` for the graph that `stream` is capturing. A later capture lets go of them."""
    status, _, capture, graph, *_ = driver.cuStreamGetCaptureInfo(stream)
    if status:
        raise failure(status)
    with _lock:
        if int(capture) not in _kept:
            _drop_those_of_destroyed_graphs()
            _kept[int(capture)] = _posted_at_the_end_of(graph), []
        _kept[int(capture)][1].extend(owners)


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


def _drop_those_of_destroyed_graphs() -> None:
    for capture, (semaphore, _) in list(_kept.items()):
        if _libc.sem_trywait(semaphore) == 0:
            _libc.free(semaphore)
            del _kept[capture]
