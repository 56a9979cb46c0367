"""What `TunableKernel.tune` returns: the winner and the trials, to show or to save."""

import html
import io
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rich.console import Console

from autotune.backends.resources import RESOURCE_NAMES
from autotune.contract import Config, UsageError
from autotune.contract.source import PathLike, macro_text
from autotune.paths import user_path
from autotune.reports.tables import RESOURCE_HEADINGS, resource_cells, table
from autotune.search.trial import Outcome, Trial
from autotune.store.files import write_file
from autotune.studies.recorded import write_recording
from autotune.studies.t4 import write_t4

_ROWS_SHOWN = 10
_WIDEST_TABLE = 1000


class KernelResult:
    def __init__(
        self,
        config: Config,
        time_us: float,
        device: str,
        checked_by: str,
        exhausted: bool,
        trials: Sequence[Trial],
        energy_uj: float | None = None,
    ) -> None:
        self.config, self.time_us, self.device = config, time_us, device
        self.energy_uj = energy_uj
        """The microjoules of a call, if the winner was chosen by them."""
        self.checked_by = checked_by
        """What every candidate was held to, in words."""
        self.exhausted = exhausted
        """Whether every valid config has been tried."""
        self._trials = trials
        self.trials = [_as_dict(trial) for trial in trials]

    def save(self, path: PathLike) -> None:
        """Write the trials as `.csv` or as T4 `.json`, or the winner's macros as `.h`."""
        file = user_path(path)
        name = file.name.lower()
        if name.endswith((".csv", ".csv.gz")):
            write_recording(file, self._trials)
        elif name.endswith(".json"):
            write_t4(file, self._trials)
        elif name.endswith((".h", ".cuh", ".hpp")):
            lines = (f"#define {n} {macro_text(v)}\n" for n, v in self.config.params.items())
            write_file(file, "".join(lines).encode())
        else:
            raise UsageError(f"{file.name} must end in .csv, .json or .h")

    def __repr__(self) -> str:
        console = Console(file=(text := io.StringIO()), width=_WIDEST_TABLE, force_jupyter=False)
        console.print(table(*self._fastest(), labels=0))
        return "\n".join([*self._summary(), *map(str.rstrip, text.getvalue().splitlines())])

    def _repr_html_(self) -> str:
        def row(cells: Sequence[object], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(str(c))}</{tag}>' for c in cells)}</tr>"

        headings, rows = self._fastest()
        lines = "".join([row(headings, "th"), *(row(cells, "td") for cells in rows)])
        return f"<p>{'<br>'.join(map(html.escape, self._summary()))}</p><table>{lines}</table>"

    def _summary(self) -> list[str]:
        counts = Counter(trial.outcome for trial in self._trials)
        tally = ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome if counts[outcome])
        space = "is exhausted" if self.exhausted else "has more to try"
        return [
            f"{self.config}: {self.time_us:,.2f} µs on {self.device}.",
            f"Checked against {self.checked_by}.",
            f"Trials: {tally or 'none is kept'}. The space {space}.",
        ]

    def _fastest(self) -> tuple[list[str], list[list[object]]]:
        """The headings and the rows of the table, which the winner leads."""
        names = list(self.config.params)
        others = [trial for trial in self._trials if trial.config != self.config]
        others.sort(key=lambda trial: trial.timing.time_us if trial.timing else math.inf)
        verdicts = {self.config: f"{self.time_us:,.2f}"}
        verdicts |= {trial.config: self._verdict_on(trial) for trial in others[: _ROWS_SHOWN - 1]}
        used = {trial.config: trial.resources for trial in self._trials if trial.resources}
        rows: list[list[object]] = [[*map(c.params.get, names), v] for c, v in verdicts.items()]
        if not used:
            return [*names, "µs"], rows
        for row, config in zip(rows, verdicts, strict=True):
            row += resource_cells(used.get(config))
        return [*names, "µs", *RESOURCE_HEADINGS], rows

    def _verdict_on(self, trial: Trial) -> str:
        if not trial.timing:
            return trial.outcome
        # The search's rough time has been overruled by the finalists' longer, interleaved ones.
        is_overruled = trial.timing.time_us < self.time_us and not self.energy_uj
        return "no faster" if is_overruled else f"{trial.timing.time_us:,.2f}"


def _as_dict(trial: Trial) -> dict[str, Any]:
    row: dict[str, Any] = {**trial.config.params, "outcome": str(trial.outcome)}
    row |= {"reason": trial.reason, "time_us": trial.timing.time_us if trial.timing else None}
    return row | {n: getattr(trial.resources, n, None) for n in RESOURCE_NAMES if n not in row}
