"""How alike two problems are, judged from their fields alone."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from autotune.store import Entry

_MISMATCH = 4.0  # a differing flag or name counts as much as a sixteenfold size


def nearest_first(fields: Mapping[str, Any], entries: Iterable[Entry]) -> list[Entry]:
    """The entries of the problem's dtype, most alike first."""

    def distance(entry: Entry) -> float:
        return sum(_gap(value, entry.problem.get(name)) for name, value in fields.items())

    # Widths and tiles that suit one dtype seldom suit another, and the plugin's default does.
    alike = (entry for entry in entries if entry.problem.get("dtype") == fields.get("dtype"))
    return sorted(alike, key=distance)


def _gap(ours: Any, theirs: Any) -> float:
    if ours == theirs:
        return 0.0
    if type(ours) is type(theirs) is list and len(ours) == len(theirs):
        return sum(map(_gap, ours, theirs))
    if type(ours) is type(theirs) is int:
        return abs(math.log2(1 + abs(ours)) - math.log2(1 + abs(theirs)))
    return _MISMATCH
