"""Spaces that were measured in full and kept as CSV, and replays of the search on them."""

import csv
import gzip
import io
import itertools
import math
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from autotune.backends.resources import RESOURCE_NAMES
from autotune.contract import Config, UsageError, Value
from autotune.search import Sampler
from autotune.search.loop import SAMPLERS, run_trials
from autotune.search.space import Space
from autotune.search.trial import Outcome, Timing, Trial
from autotune.store import writing
from autotune.store.files import write_atomically

MOST_BYTES = 2**26
_TIME = "time_ms"
_NOTE = re.compile(r"(remark|note|comment|description|reason|status|outcome)s?|", re.IGNORECASE)
_FORMULA = ("=", "+", "-", "@", "'")


@dataclass(frozen=True)
class Recording:
    space: Space
    times_ms: dict[Config, float]
    """Infinite for a config that failed."""

    def replay(
        self,
        sampler: Sampler,
        trials: int,
        seed: int,
        first: Sequence[Config] = (),
        priors: Sequence["Recording"] = (),
    ) -> float:
        """The optimum time over the best that a search finds."""
        studies = [prior.times_ms for prior in priors]
        found = run_trials(
            SAMPLERS[sampler](self.space, first, trials, seed, studies), self._evaluate
        )
        return min(self.times_ms.values()) / min(self.times_ms[trial.config] for trial in found)

    def _evaluate(self, batch: Sequence[Config], likely: Sequence[Config]) -> Iterator[Trial]:
        for config in batch:
            if math.isinf(time_ms := self.times_ms[config]):
                yield Trial(config, Outcome.CRASHED)
            else:
                yield Trial(config, Outcome.PASSED, Timing(1000 * time_ms, 0.0))


def read_recording(path: Path) -> Recording:
    try:
        times_ms = _times(_text(path))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror or error}") from None
    except (ValueError, EOFError, csv.Error, zlib.error) as error:
        raise UsageError(f"{path}: {error}") from None
    axes: dict[str, dict[str, dict[Value, None]]] = {}
    for config in times_ms:
        space = axes.setdefault(config.algorithm, {name: {} for name in config.params})
        if space.keys() != config.params.keys():
            column = min(space.keys() ^ config.params.keys())
            raise UsageError(
                f"{path}: only some rows have a value for {column!r}; if it is no parameter, "
                f"move that column to the right of {_TIME}"
            )
        for name, value in config.params.items():
            space[name][value] = None
    lists = {algorithm: {n: list(v) for n, v in space.items()} for algorithm, space in axes.items()}
    return Recording(Space(lists, times_ms), times_ms)


def write_recording(path: Path, trials: Iterable[Trial]) -> None:
    trials = list(trials)
    names = dict.fromkeys(name for trial in trials for name in trial.config.as_dict())
    notes = [n for n in RESOURCE_NAMES if n not in names and any(t.resources for t in trials)]
    text = io.StringIO()
    writer = csv.DictWriter(text, [*names, _TIME, *notes], lineterminator="\n")
    writer.writeheader()
    for trial in trials:
        row = {name: _as_text(value) for name, value in trial.config.as_dict().items()}
        row[_TIME] = f"{trial.timing.time_us / 1000:.6g}" if trial.timing else ""
        writer.writerow(row | {name: getattr(trial.resources, name, "") for name in notes})
    content = text.getvalue().encode()
    with writing(path):
        write_atomically(path, gzip.compress(content, mtime=0) if _is_gzip(path) else content)


def _as_text(value: Value) -> Value:
    """After an apostrophe, a spreadsheet shows as text what it would otherwise run as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA) else value


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _text(path: Path) -> str:
    with gzip.open(path) if _is_gzip(path) else path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValueError(f"it holds more than the limit of {MOST_BYTES >> 20} MiB")
    return content.decode("utf-8-sig")


def _times(text: str) -> dict[Config, float]:
    # A spreadsheet saves with semicolons where the comma is the decimal sign, or with tabs.
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    rows = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
    names = [n.lower() if n.lower() in (_TIME, "algorithm") else n for n in next(rows, [])]
    if _TIME not in names or len(set(names)) < len(names):
        raise ValueError(f"the first line must name each parameter once, and {_TIME}")
    lines = [(reader.line_num, row) for row in rows]
    for number, row in lines:
        if len(row) != len(names):
            raise ValueError(f"line {number} has {len(row)} cells, not {len(names)}")
    notes = _notes(names, [row for _, row in lines])
    times_ms: dict[Config, float] = {}
    value, total_ms = cache(partial(_value, decimal_comma=delimiter != ",")), 0.0
    for number, row in lines:
        cells = zip(names, row, strict=True)
        fields = {name: value(cell) for name, cell in cells if cell and name not in notes}
        time_ms = fields.pop(_TIME, math.inf)
        if time_ms == "nan":  # NumPy writes a gap like this.
            time_ms = math.inf
        if isinstance(time_ms, str | tuple) or time_ms <= 0:
            raise ValueError(f"line {number}: {_TIME} must be above 0, or empty")
        if row[0].lower() == "total" and math.isclose(time_ms, total_ms, rel_tol=1e-3):
            raise ValueError(f"line {number} is the total of those above, not a config")
        if (config := Config.from_dict(fields)) in times_ms:
            raise ValueError(f"line {number} repeats an earlier config")
        times_ms[config] = time_ms
        total_ms += time_ms if math.isfinite(time_ms) else 0
    if not any(map(math.isfinite, times_ms.values())):
        raise ValueError("no config has a time")
    return times_ms


def _notes(names: Sequence[str], rows: Collection[Sequence[str]]) -> set[str]:
    """The columns that are placed or named as notes are, unless two configs differ only there."""
    after = names[names.index(_TIME) + 1 :] if names[0] != _TIME else []
    notes = {name for name in names if name in after or _NOTE.fullmatch(name)} - {"algorithm"}

    def configs(left_out: set[str]) -> int:
        kept = [name != _TIME and name not in left_out for name in names]
        return len({tuple(itertools.compress(row, kept)) for row in rows})

    named = set(filter(_NOTE.fullmatch, notes))
    spare = (each for each in (notes, named) if each and configs(each) == configs(set()))
    return next(spare, set())


def _value(cell: str, decimal_comma: bool) -> Value:
    try:
        number = float(cell.replace(",", ".") if decimal_comma else cell)
    except ValueError:
        return cell.removeprefix("'")
    return "nan" if math.isnan(number) else number
