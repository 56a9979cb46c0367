"""Decides whether a layer goes to our kernels or stays with PyTorch."""

import contextlib
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch.fx import Graph, Node

import autotune
from autotune.backends import open_backend
from autotune.backends.protocol import Backend
from autotune.contract import Device, Rejected
from autotune.dispatch import Choice, dispatched_ops, races_digest, stored_race
from autotune.store import Store, shipped_store
from autotune.torch.compile.builder import PROPOSAL, Builder, Doubt, symbol_nodes
from autotune.torch.compile.call import Varies, read
from autotune.torch.compile.layer import compile_ahead
from autotune.torch.compile.menu import choice_for, digest, make_menu
from autotune.torch.compile.nodes import arguments, value
from autotune.torch.compile.operators import NOTE
from autotune.torch_internals import hint_of

STAYED = "autotune_stayed"


@dataclass(frozen=True)
class Candidate:
    """A launch that a pattern proposes, at the sizes of the first call."""

    node: Node
    backend: Backend
    choice: Choice

    @classmethod
    def of(cls, node: Node) -> "Candidate | str":
        """A string says why the kernels cannot make the call."""
        given = arguments(node)
        tensors = [value(x) for x in given["inputs"]]
        if len(devices := {x.device for x in tensors}) > 1:
            return "its tensors are on several devices"
        if (device := devices.pop()).type not in ("cpu", "cuda"):
            return f"it is on {device.type}"
        if not all(hint_of(x.numel()) for x in (*tensors, *value(node))):
            return "it is empty"
        backend, call = open_backend(str(device)), read(given["call"]).at(*first_sizes(node))
        try:
            return cls(node, backend, choice_for(call.op, call.problem, backend.device))
        except (Rejected, TypeError, ValueError) as error:
            return str(error)

    @property
    def reason_to_stay(self) -> str | None:
        proposal = self.node.meta[PROPOSAL]
        return reason_to_stay(self.choice, self.backend.device, proposal.needs_race, proposal.doubt)

    def take(self, *, compiles: bool) -> None:
        """Give the launch its menu. Its kernels compile while Inductor does its own work."""
        template, device = read(arguments(self.node)["call"]), self.backend.device
        menu = make_menu(template, first_sizes(self.node), device)
        self.node.update_arg(len(self.node.args) - 1, msgspec.json.encode(menu).decode())
        if compiles:
            compile_ahead(self.backend, menu.kernels(template, device).values())

    def leave_to(self, theirs: Node) -> None:
        """Have `note_layers_that_stay` find the call beside PyTorch's node."""
        given = arguments(self.node)
        stayed = torch.device(self.backend.name), given["call"], given["name"]
        theirs.meta[STAYED] = (*theirs.meta.get(STAYED, ()), stayed)


def first_sizes(launch: Node) -> tuple[int, ...]:
    return tuple(hint_of(value(size)) for size in arguments(launch)["sizes"])


def reason_to_stay(
    choice: Choice, device: Device, needs_race: bool, doubt: Doubt | None = None
) -> str | None:
    if not device.is_gpu:
        return None
    if race := stored_race(dispatched_ops[choice.op], choice.problem, device):
        times = f"{race.pytorch_us:.1f} µs against {race.time_us:.1f}"
        return f"PyTorch won the race: {times}" if race.pytorch_won else None
    if needs_race and device.architecture not in _architectures(shipped_store()):
        return f"no results ship for {device.architecture}; tuning the model would race it"
    return doubt(choice.problem, device, choice.config) if doubt else None


def placement_key(devices: Iterable[torch.device]) -> str:
    """Changes with all that `reason_to_stay` reads. A bad pin fails here, before any cache."""
    models = [open_backend(name).device for name in sorted(set(map(str, devices)))]
    shipped = [x.is_gpu and x.architecture in _architectures(shipped_store()) for x in models]
    return digest([models, shipped, races_digest()])


@cache
def _architectures(store: Store) -> set[str]:
    """Only on these are the untuned kernels known to be faster than PyTorch's libraries."""
    return {results.device.architecture for results in store.read_all()}


def note_layers_that_stay(graph: Graph) -> None:
    """A recording must have them too, or tuning it could never win them."""
    for node in list(graph.nodes):
        for device, call, name in node.meta.pop(STAYED, ()):
            with contextlib.suppress(Varies):
                Builder(node)(NOTE, device, symbol_nodes(graph, read(call).symbols), call, name)


def tune(candidates: Iterable[Candidate], trials: int | None) -> None:
    """Tune and race the layers, as if they had been recorded. What is current takes no time."""
    from autotune.dispatch.workload import add_calls  # slow to import

    layers: dict[str, dict[Any, list[str]]] = {}
    for each in candidates:
        called = dispatched_ops[each.choice.op], each.choice.problem
        layers.setdefault(each.backend.name, {})[called] = [arguments(each.node)["name"]]
    for device, names in layers.items():
        with tempfile.TemporaryDirectory() as folder:
            add_calls(workload := Path(folder, "model.toml"), dict.fromkeys(names, 1), names)
            autotune.tune(catalog=workload, device=device, trials=trials)
