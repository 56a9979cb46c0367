"""One device's entries, indexed so that a lookup does not depend on how many there are."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from autotune.contract import Device, Op
from autotune.store.nearest import NearestIndex
from autotune.store.records import Entry, Fields, Peaks, problem_fields, problem_key

_MOST_UNINDEXED = 64

_Group = tuple[str, tuple[str, ...]]
"""An op, and the names of the fields that some of its entries have."""


class Results:
    """What a cache file holds."""

    def __init__(
        self, *, device: Device, peaks: Peaks | None = None, entries: Iterable[Entry] = ()
    ) -> None:
        self.device, self.peaks = device, peaks
        self.unknown: dict[str, Any] = {}
        """Keys that another version wrote. Those of `device` and `peaks` are under these names."""
        self.entries = entries

    @property
    def entries(self) -> list[Entry]:
        """The entries, sorted by op and problem."""
        return [self._by_key[key] for key in sorted(self._by_key)]

    @entries.setter
    def entries(self, entries: Iterable[Entry]) -> None:
        self._by_key: dict[bytes, Entry] = {}
        self._texts: dict[bytes, bytes] = {}
        self._field_names: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        self._dtypes: dict[str, set[str]] = defaultdict(set)
        self._indices: dict[_Group, NearestIndex[Entry]] = {}
        self._unindexed: list[Entry] = []
        self.put(*entries)

    def put(self, *entries: Entry) -> None:
        """Add entries, each in place of any with the same op and fields."""
        for entry in entries:
            self._by_key[key := entry.key] = entry
            self._texts.pop(key, None)
            self._field_names[entry.op].add(tuple(entry.problem))
            if type(dtype := entry.problem.get("dtype")) is str:
                self._dtypes[entry.op].add(dtype)
        self._unindexed += entries
        if len(self._unindexed) > _MOST_UNINDEXED:
            self._indices, self._unindexed = {}, []

    def replace(self, op: Op[Any], problem: object, entry: Entry) -> None:
        """Make `entry` the problem's only one, even if the former has fewer fields."""
        if former := self.find(op, problem):
            del self._by_key[former.key]
            entry = msgspec.structs.replace(entry, race=entry.race or former.race)
        self.put(entry)

    def texts(self, encode: Callable[[Entry], bytes]) -> list[bytes]:
        """Each entry's text, in order. A large file that is written again encodes only the new."""
        for key in self._by_key.keys() - self._texts.keys():
            self._texts[key] = encode(self._by_key[key])
        return [self._texts[key] for key in sorted(self._by_key)]

    def get(self, op: str, fields: Fields) -> Entry | None:
        return self._by_key.get(problem_key(op, fields))

    def find(self, op: Op[Any], problem: object) -> Entry | None:
        """The problem's entry, which may predate fields that the problem leaves at the default."""
        fields = problem_fields(problem)
        for names in sorted(self._field_names.get(op.name, ()), key=len, reverse=True):
            entry = self.get(op.name, {name: fields.get(name) for name in names})
            if entry and describes(entry.problem, problem):
                return entry
        return None

    def dtypes(self, op: str) -> set[str]:
        return self._dtypes[op]

    def nearest(self, op: str, fields: Fields, count: int) -> list[Entry]:
        """Up to `count` of the op's entries in the problem's dtype, the most alike first.

        Entries that predate a field are ranked apart and get a `count` of their own. They seem
        nearer than they are, so they would crowd out the others.
        """
        groups = ((op, names) for names in sorted(self._field_names.get(op, ())))
        return [entry for group in groups for entry in self._nearest_in(group, fields, count)]

    def _nearest_in(self, group: _Group, fields: Fields, count: int) -> list[Entry]:
        if group not in self._indices:
            self._indices[group] = _index(_members(group, self._by_key.values()))
        found = self._indices[group].nearest(fields, count)
        if added := _members(group, self._unindexed):
            latest = {entry.key: entry for entry in (*found, *added)}
            found = _index(latest.values()).nearest(fields, count)
        return [entry for entry in found if entry.key in self._by_key]


def _index(entries: Iterable[Entry]) -> NearestIndex[Entry]:
    return NearestIndex(entries, lambda entry: entry.problem)


def _members(group: _Group, entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if (entry.op, tuple(entry.problem)) == group]


def describes(stored: Fields, problem: Any) -> bool:
    """Whether `problem` has the `stored` fields, and the default in each one that they lack."""
    fields = problem_fields(problem)
    if stored == fields or not stored.items() <= fields.items():
        return stored == fields
    given = [name for name in stored if problem.__dataclass_fields__[name].init]
    with contextlib.suppress(TypeError, ValueError):
        return bool(type(problem)(**{name: getattr(problem, name) for name in given}) == problem)
    return False
