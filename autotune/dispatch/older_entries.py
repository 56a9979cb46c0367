"""Fills in the fields that an entry predates, since it would otherwise match each value of them."""

import contextlib
import dataclasses
from typing import Any

import msgspec

from autotune.contract import Op, UsageError
from autotune.contract.strides import is_layout
from autotune.store import Entry, problem_fields


def with_defaults(op: Op[Any], entry: Entry) -> Entry:
    """The entry with all of today's fields, or as it is if the op no longer accepts its problem."""
    if all(
        field.name in entry.problem or is_layout(field) for field in dataclasses.fields(op.problem)
    ):
        return entry
    from autotune.catalogue import decode_problem  # Few programs need it, so few should import it.

    with contextlib.suppress(UsageError):
        problem = decode_problem(op, entry.problem)
        return msgspec.structs.replace(entry, problem=problem_fields(problem))
    return entry
