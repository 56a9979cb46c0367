"""Calls that may never return, such as one to a host that has gone silent."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import TypeVar

Result = TypeVar("Result")


def in_background(call: Callable[[], Result]) -> Future[Result]:
    """Make the call on a thread that, unlike an executor's, does not hold up the exit."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            result = call()
        except BaseException as error:
            abandon(future, error)
        else:
            with contextlib.suppress(InvalidStateError):  # It may have been abandoned.
                future.set_result(result)

    threading.Thread(target=run, daemon=True).start()
    return future


def abandon(future: Future[Result], error: BaseException) -> None:
    """End the wait with `error`, unless the answer has come."""
    with contextlib.suppress(InvalidStateError):
        future.set_exception(error)
