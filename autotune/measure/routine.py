"""The candidate that stands for a call of a user's function. A call can make one, too."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from autotune.contract import Launch, Plan

if TYPE_CHECKING:
    from autotune.measure.candidate import Built
    from autotune.runtime.compile_pool import Job


class Builder(Protocol):
    """What stands behind a routine while it is being tuned."""

    def jobs(self) -> Sequence["Job"]:
        """The compiling that can be done ahead, in other processes."""

    def built(self, results: Sequence[Any]) -> "Built": ...


@dataclass(frozen=True, kw_only=True)
class Routine(Plan):
    """A call of a user's function with one config. Its fingerprint covers all but `builder`."""

    launches: Sequence[Launch] = ()
    config: str
    code: str
    """A digest of what it runs, with the versions of the libraries."""
    builder: Builder | None = dataclasses.field(default=None, compare=False)

    def __hash__(self) -> int:
        return hash((self.config, self.code))
