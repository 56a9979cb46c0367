"""Terminal tables. Every cell is plain text, whatever a catalogue or a plugin put in it."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from autotune.backends.resources import Resources
from autotune.contract import Config
from autotune.reports.figures import Figures, geometric_mean

RESOURCE_HEADINGS = ("registers", "spill bytes", "shared bytes", "occupancy")


def plain(text: object, style: str = "") -> Text:
    """`text` with no markup, and with its control characters spelled out."""
    escaped = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))
    return Text("".join(escaped), style)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], labels: int) -> Table:
    """A table whose first `labels` columns are words, and whose others are numbers."""
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for column, heading in enumerate(headings):
        if column < labels:
            grid.add_column(plain(heading), overflow="fold")
        else:
            grid.add_column(plain(heading), justify="right", no_wrap=True)
    for row in rows:
        grid.add_row(*map(plain, row))
    return grid


def run_table(rows: Sequence[Figures]) -> Table:
    columns = {
        "gain": ("vs default", "{:.2f}×"),
        "energy_uj": ("µJ", "{:,.1f}"),
        "energy_gain": ("µJ vs fastest", "{:.2f}×"),
    }
    return _figures_table(rows, columns)


def bench_table(rows: Sequence[Figures]) -> Table:
    peers = [{f"peer {name}": us for name, us in row.get("peers_us", {}).items()} for row in rows]
    columns = {key: (f"{key.removeprefix('peer ')} µs", "{:,.2f}") for row in peers for key in row}
    columns |= {
        "speedup": ("vs best peer", "{:.2f}×"),
        "old_time_us": ("old µs", "{:,.2f}"),
        "change": ("change", "{:+.1%}"),
        "verdict": ("", "{}"),
    }
    flat = [
        row | times | {"verdict": "slower" if row.get("slower") else None}
        for row, times in zip(rows, peers, strict=True)
    ]
    return _figures_table(flat, columns)


def _figures_table(rows: Sequence[Figures], extra: dict[str, tuple[str, str]]) -> Table:
    every_column = {
        "time_us": ("µs", "{:,.2f}"),
        "spread_us": ("±", "{:,.2f}"),
        "gbps": ("GB/s", "{:,.0f}"),
        "tflops": ("TFLOP/s", "{:,.1f}"),
        "share": ("of limit", "{:.1%}"),
        **extra,
    }
    columns = {
        key: column
        for key, column in every_column.items()
        if any(row.get(key) is not None for row in rows)
    }

    def numbers(row: Figures) -> list[str]:
        return [
            "" if row.get(k) is None else form.format(row[k]) for k, (_, form) in columns.items()
        ]

    lines = [
        [row["id"], Config.from_dict(row["config"]) if row["config"] else "failed", *numbers(row)]
        for row in rows
    ]
    if len(rows) > 1:
        means = {
            key: geometric_mean(rows, key) for key in ("share", "gain", "energy_gain", "speedup")
        }
        lines.append(["geometric mean", "", *numbers(means)])
    return table(["problem", "config", *(heading for heading, _ in columns.values())], lines, 2)


def resource_cells(resources: Resources | None) -> list[str]:
    """The cells under `RESOURCE_HEADINGS`."""
    if not resources:
        return [""] * len(RESOURCE_HEADINGS)
    counts = resources.registers, resources.spill_bytes, resources.shared_bytes
    return [*(f"{count:,}" for count in counts), f"{resources.occupancy:.0%}"]
