"""What `explain` returns."""

from dataclasses import dataclass

from autotune.contract import Config


@dataclass(frozen=True)
class Row:
    """What became of one layer. It has no config if it stays with PyTorch."""

    name: str
    op: str
    reason: str
    fused: tuple[str, ...] = ()
    config: Config | None = None
    origin: str = "pytorch"


@dataclass(frozen=True)
class Copy:
    """A launch that computes nothing, and only changes the layout or the dtype of tensors."""

    layers: tuple[str, ...]
    """For each tensor, the layer that reads or writes it."""
    nbytes: int

    def __str__(self) -> str:
        names = ", ".join(filter(None, dict.fromkeys(self.layers))) or "the model"
        tensors = "1 tensor" if len(self.layers) == 1 else f"{len(self.layers)} tensors"
        return f"One launch copies {tensors} of {self.nbytes:,} bytes, for {names}."


class Explanation(list[Row]):
    """The rows, which print as a table, and the copies that remain."""

    def __init__(self) -> None:
        self.copies: list[Copy] = []

    def __str__(self) -> str:
        lines = [("layer", "op", "fused", "origin", "config, or why it stays with PyTorch")] + [
            (row.name, row.op, ", ".join(row.fused), row.origin, str(row.config or row.reason))
            for row in self
        ]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([*table, *map(str, self.copies)])

    __repr__ = __str__
