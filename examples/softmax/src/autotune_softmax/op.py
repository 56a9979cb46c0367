"""What softmax computes, and two ways to launch it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import autotune
from autotune import Algorithm, Config, Device, Kernel, Launch, Plan, Signature, Tensor, require

SOURCE = autotune.Source(Path(__file__).with_name("softmax.cu"))


@dataclass(frozen=True)
class Softmax:
    batch: int
    columns: int
    dtype: str = "float32"

    def __post_init__(self) -> None:
        if self.dtype not in ("float32", "float16", "bfloat16"):
            raise TypeError(f"softmax takes float32, float16 or bfloat16, not {self.dtype}")
        if self.batch < 0 or not 0 < self.columns <= 2**30:
            raise ValueError(f"softmax cannot take {self.batch} rows of {self.columns} columns")

    @property
    def matrix(self) -> Tensor:
        return Tensor((self.batch, self.columns), self.dtype)


def tensors(problem: Softmax) -> Signature:
    return Signature(inputs={"x": problem.matrix}, outputs={"y": problem.matrix})


def reference(problem: Softmax, x: np.ndarray) -> np.ndarray:
    wide = x.astype(np.float64)
    powers = np.exp(wide - wide.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def _kernel(name: str, problem: Softmax, device: Device, threads: int, vector: int) -> Kernel:
    width = vector * problem.matrix.itemsize
    require(problem.columns % vector == 0, "the vector does not divide the row")
    require(vector == 1 or width <= device.alignment, "the pointers are not aligned to a vector")
    element = autotune.ctype(problem.dtype)
    return SOURCE.kernel(name, ELEMENT=element, THREADS=threads, VECTOR=vector)


def whole(problem: Softmax, device: Device, threads: int, vector: int) -> Plan:
    """One block for each row."""
    kernel = _kernel("softmax_whole", problem, device, threads, vector)
    return Plan([Launch(kernel, problem.batch, threads, ("x", "y", problem.columns))])


def split(problem: Softmax, device: Device, threads: int, vector: int, parts: int) -> Plan:
    """Several blocks for each row, which fills the device when rows are few and long."""
    require(parts * threads * vector <= problem.columns, "the row is too short to split")
    scan = _kernel("softmax_scan", problem, device, threads, vector)
    finish = _kernel("softmax_finish", problem, device, threads, vector)
    grid = problem.batch, parts
    return Plan(
        [
            Launch(scan, grid, threads, ("x", "totals", problem.columns)),
            Launch(finish, grid, threads, ("x", "totals", "y", problem.columns)),
        ],
        workspace={"totals": Tensor((problem.batch, parts, 2), "float32")},
    )


def default(problem: Softmax, device: Device) -> Iterator[Config]:
    for vector in (4, 1):
        if problem.batch < device.multiprocessors:
            yield Config("split", vector=vector, parts=16)
        yield Config("whole", vector=vector)


def peers(problem: Softmax) -> dict[str, autotune.Peer]:
    return {"torch": lambda x: lambda: x.softmax(dim=1)}


SPACE = {"threads": (256, 128, 512), "vector": (1, 4, 8)}
SOFTMAX = autotune.Op(
    "softmax",
    Softmax,
    tensors,
    reference,
    {"whole": Algorithm(whole, SPACE), "split": Algorithm(split, {**SPACE, "parts": (4, 16, 64)})},
    default=default,
    samples=[Softmax(3, 1), Softmax(5, 1031, "bfloat16"), Softmax(2, 8200, "float16")],
    peers=peers,
)
