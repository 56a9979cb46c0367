"""What a plan may know about the device that will run it."""

from dataclasses import dataclass

WIDEST_ALIGNMENT = 16


@dataclass(frozen=True)
class Device:
    """A device model, and the alignment of the call being planned for it."""

    name: str
    architecture: str
    """`sm_90` and the like, or the host's machine type."""
    multiprocessors: int
    capability: int
    """Compute capability times ten. The CPU back end offers the instructions of 80."""
    shared_bytes: int
    """The most shared memory that one block can have."""
    l2_bytes: int
    alignment: int = WIDEST_ALIGNMENT
    """Every tensor's address is a multiple of this many bytes."""

    @property
    def is_gpu(self) -> bool:
        return self.architecture.startswith("sm_")
