"""Lists the points of a space that its constraints allow, without visiting the others.

A table of partial configs gains one parameter at a time, and each constraint drops rows as soon as
its parameters are there. A table that would outgrow its limit is thinned at random. Every valid
config has about the same chance to survive that, so what is left is a fair sample.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune.contract.by_name import ByName
from autotune.contract.config import Value

MOST_LISTED = 50_000
"""A space with more valid configs than this is sampled."""

_QUICK_ROWS = 1 << 17
_SAMPLING_ROWS = 1 << 21
_MOST_ROWS = 1 << 23  # This many calls of a constraint take a few seconds.
_CHUNK = 1 << 19
_ENOUGH_SAMPLED = 1_000

Values = Mapping[str, Sequence[Value]]
_Table = dict[str, NDArray[Any]]
"""For each parameter, the position of every row's value."""


class Listing:
    """Every point of a space. Iteration varies the last parameter fastest."""

    complete = True
    """Whether no valid point is missing."""
    why_empty = ""

    def __init__(self, space: Values) -> None:
        self.space = space

    def __len__(self) -> int:
        return math.prod(map(len, self.space.values()))

    def __iter__(self) -> Iterator[dict[str, Value]]:
        for values in itertools.product(*self.space.values()):
            yield dict(zip(self.space, values, strict=True))

    def __getitem__(self, index: int) -> dict[str, Value]:
        params = {}
        for name, values in self.space.items():
            index, position = divmod(index, len(values))
            params[name] = values[position]
        return params

    def having(self, name: str, value: Value) -> Iterator[dict[str, Value]]:
        return iter(Listing({**self.space, name: (value,)}))


class PrunedListing(Listing):
    """The points that satisfy `constraints`, which may also ask for the `given` values."""

    def __init__(
        self, space: Values, constraints: Sequence[ByName], given: Mapping[str, object]
    ) -> None:
        super().__init__(space)
        join = _Join(space, constraints, given, _QUICK_ROWS)
        if join.share < 1:
            if join.rows / join.share < 2 * MOST_LISTED and join.widest < 1.1 * _MOST_ROWS:
                join = _Join(space, constraints, given, _MOST_ROWS)
            elif join.rows < _ENOUGH_SAMPLED:
                join = _Join(space, constraints, given, _SAMPLING_ROWS)
        self.complete = join.share == 1
        self._rows = np.zeros((join.rows, len(space)), np.int32)
        if not join.rows:
            self.why_empty = f"{join.last_applied} is false for every config that is left"
            if not self.complete:
                self.why_empty += " in a sample; split it into constraints on fewer parameters"
        elif columns := [join.table[name] for name in space]:
            self._rows = np.stack(columns, axis=1)[np.lexsort(columns[::-1])]

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[dict[str, Value]]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> dict[str, Value]:
        positions = zip(self.space.items(), self._rows[index].tolist(), strict=True)
        return {name: values[position] for (name, values), position in positions}

    def having(self, name: str, value: Value) -> Iterator[dict[str, Value]]:
        column = self._rows[:, list(self.space).index(name)]
        rows = np.flatnonzero(column == self.space[name].index(value))
        return map(self.__getitem__, rows.tolist())


class _Join:
    """Builds the table, with at most `most_rows` at any step."""

    def __init__(
        self,
        space: Values,
        constraints: Sequence[ByName],
        given: Mapping[str, object],
        most_rows: int,
    ) -> None:
        self._given, self._most_rows, self._rng = given, most_rows, np.random.default_rng(0)
        self._values = {name: np.fromiter(values, object) for name, values in space.items()}
        self._needs = {each: {*each.names} & space.keys() for each in constraints}
        self.table: _Table = {}
        self.share = 1.0
        """The chance that a valid config has come through the thinning."""
        self.widest = 0.0
        """About how many rows it would take to need no thinning."""
        self.last_applied: ByName | None = None
        self.rows = int(self._prune({}, 1).sum())
        # Constraints on one parameter come first, since they shrink it whatever the order.
        self._domains: _Table = {}
        for name, values in space.items():
            domain = np.arange(len(values), dtype=np.min_scalar_type(len(values)))
            if self.rows:
                self._domains[name] = domain[self._prune({name: domain}, len(domain))]
                self.rows = min(len(self._domains[name]), 1)
        while self.rows and len(self.table) < len(space):
            self._add(self._next_parameter())

    def _next_parameter(self) -> str:
        """One that the cheapest constraint still lacks. Those that none needs come last."""
        missing = [name for name in self._domains if name not in self.table]
        lacking = [[name for name in missing if name in needs] for needs in self._needs.values()]
        cheapest = min(lacking or [missing], key=lambda names: math.prod(map(self._size, names)))
        return min(cheapest, key=self._size)

    def _size(self, name: str) -> int:
        return len(self._domains[name])

    def _add(self, name: str) -> None:
        domain = self._domains[name]
        pairs = self.rows * len(domain)
        self.widest = max(self.widest, pairs / self.share)
        picks = np.arange(min(pairs, self._most_rows))
        if pairs > self._most_rows:
            self.share *= self._most_rows / pairs
            picks = self._stratified(pairs)
        rows, positions = np.divmod(picks, len(domain))
        table = {other: column[rows] for other, column in self.table.items()}
        table[name] = domain[positions]
        kept = self._prune(table, len(picks))
        self.table = {other: column[kept] for other, column in table.items()}
        self.rows = int(kept.sum())

    def _stratified(self, pairs: int) -> NDArray[np.int64]:
        """One random number from each of `most_rows` nearly equal parts of `range(pairs)`."""
        edges = np.linspace(0, pairs, self._most_rows + 1).astype(np.int64)
        return self._rng.integers(edges[:-1], edges[1:])

    def _prune(self, table: _Table, rows: int) -> NDArray[np.bool_]:
        """Apply the constraints that the table has the parameters for, and say which rows pass."""
        kept = np.ones(rows, bool)
        for constraint in [each for each, needs in self._needs.items() if needs <= table.keys()]:
            names = self._needs.pop(constraint)
            if kept.any():
                self.last_applied = constraint
            for start in range(0, rows, _CHUNK):
                chunk = start + np.flatnonzero(kept[start : start + _CHUNK])
                columns = {name: table[name][chunk] for name in names}
                kept[chunk] = self._holds(constraint, columns, len(chunk))
        return kept

    def _holds(self, constraint: ByName, columns: _Table, rows: int) -> NDArray[np.bool_]:
        """The constraint's verdict on each row, from one call for each distinct row."""
        keys = np.zeros(rows, np.int64)
        for name, column in columns.items():
            if keys.max(initial=0) >= 2**40:  # Renumbering keeps the product within 64 bits.
                keys = np.unique(keys, return_inverse=True)[1]
            keys = keys * len(self._values[name]) + column
        _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        arguments = [
            self._values[name][columns[name][firsts]].tolist()
            if name in columns
            else [self._given[name]] * len(firsts)
            for name in constraint.names
        ]
        function, verdicts = constraint.positional, []
        for values in zip(*arguments, strict=True) if arguments else [()] * len(firsts):
            try:
                verdicts.append(bool(function(*values)))
            except Exception:
                # A constraint that is applied later may guard this one. If not, planning says so.
                verdicts.append(True)
        return np.array(verdicts, bool)[inverse]
