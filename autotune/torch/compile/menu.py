"""The configs that a layer keeps ready, so that neither a new size nor a new process stalls it."""

import contextlib
import hashlib
import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import msgspec

from autotune.contract import Config, Device, Kernel, Op, Rejected, Value
from autotune.dispatch import Choice, choose, memo
from autotune.dispatch.stored import device_results, pinned_results, stored_entries
from autotune.torch.compile.call import Call, Template

Sizes = tuple[int, ...]
"""A value for each of a template's symbols."""

# Near the first call's size, each of these multiples of it gets the config that suits it.
_TUNED_SCALES = (1 / 4, 4, 1 / 16, 16)
# For this many other sizes, at most so many octaves away, any config that is accepted will do.
_COVERED_SIZES, _COVERED_OCTAVES = 32, 8
_MOST_TRIED = 64


class Item(msgspec.Struct, frozen=True, array_like=True):
    sizes: Sizes
    config: dict[str, Value]


class Menu(msgspec.Struct, frozen=True, array_like=True):
    stamp: str
    """A digest of all that the configs were chosen from."""
    items: list[Item]
    """The first is for the call that was compiled."""

    def is_current(self, template: Template, device: Device) -> bool:
        return self.stamp == _stamp(template, device)

    def kernels(self, template: Template, device: Device) -> dict[str, Kernel]:
        found = (_kernels(template.at(*item.sizes), item, device) or {} for item in self.items)
        return {identity: kernel for kernels in found for identity, kernel in kernels.items()}

    def config_for(self, template: Template, sizes: Sizes, device: Device) -> Config | None:
        """A config whose kernels are on the menu, or None if dispatch should choose."""
        if exact := [item for item in self.items if item.sizes == sizes]:
            return Config.from_dict(exact[0].config)
        call = template.at(*sizes)
        own = next(stored_entries(call.op, call.problem, device), None)
        # Under a pin, the bits must not depend on the size that happened to come first.
        if pinned_results() or (own and own.origin == "user"):
            return None
        item = self._nearest(call, sizes, self.kernels(template, device), device)
        return Config.from_dict(item.config) if item else None

    def _nearest(
        self, call: Call, sizes: Sizes, ready: dict[str, Kernel], device: Device
    ) -> Item | None:
        def distance(item: Item) -> float:
            return abs(math.log(math.prod(item.sizes) / max(math.prod(sizes), 1)))

        for item in sorted(self.items, key=distance):
            kernels = _kernels(call, item, device)
            if kernels is not None and kernels.keys() <= ready.keys():
                return item
        return None


def make_menu(template: Template, first: Sizes, device: Device) -> Menu:
    call = template.at(*first)
    config = choice_for(call.op, call.problem, device).config
    menu = Menu(_stamp(template, device), [Item(first, config.as_dict())])
    if first and not pinned_results():
        ready = menu.kernels(template, device)
        for sizes, is_tuned in _probes(first):
            with contextlib.suppress(TypeError, ValueError, Rejected):  # It takes no such size.
                if is_tuned or not menu._nearest(template.at(*sizes), sizes, ready, device):
                    menu.items.append(_item_around(template, sizes, device))
                    ready = menu.kernels(template, device)
    return menu


def _item_around(template: Template, sizes: Sizes, device: Device) -> Item:
    """The best config whose kernels are not made for these very sizes alone."""
    call, above = template.at(*sizes), template.at(*(2 * size + 1 for size in sizes))
    op, problem = call.op, call.problem
    best = choice_for(op, problem, device).config
    defaults = op.default(problem, device) if op.default else ()
    configs = itertools.chain([best], defaults, op.fallbacks(problem, device))
    for config in itertools.islice(configs, _MOST_TRIED):
        item = Item(sizes, config.as_dict())
        here, there = (_kernels(each, item, device) for each in (call, above))
        if here and (not there or here.keys() & there.keys()):
            return item
    return Item(sizes, best.as_dict())


@lru_cache(maxsize=4096)  # A network repeats its layers.
def choice_for(op: Op[Any], problem: object, device: Device) -> Choice:
    return choose(op, problem, device)


def _probes(first: Sizes) -> Iterator[tuple[Sizes, bool]]:
    def scaled(scales: Iterable[float]) -> Sizes:
        pairs = zip(first, scales, strict=False)
        return tuple(max(round(size * scale ** (1 / len(first))), 2) for size, scale in pairs)

    tuned = dict.fromkeys(scaled(itertools.repeat(scale)) for scale in _TUNED_SCALES)
    yield from ((sizes, True) for sizes in tuned if sizes != first)
    draw = partial(random.Random(0).triangular, -_COVERED_OCTAVES, _COVERED_OCTAVES)
    yield from ((scaled(2 ** draw() for _ in first), False) for _ in range(_COVERED_SIZES))


def _kernels(call: Call, item: Item, device: Device) -> dict[str, Kernel] | None:
    try:
        plan = call.op.plan(call.problem, device, Config.from_dict(item.config))
    except Rejected:
        return None
    return {kernel.identity: kernel for kernel in plan.kernels}


def _stamp(template: Template, device: Device) -> str:
    return f"{_stored_digest(device)} {[setting() for setting in template.settings]}"


@cache
def _stored_digest(device: Device) -> str:
    return digest([device, bool(pinned_results()), *(x.entries for x in device_results(device))])


def digest(parts: Sequence[object]) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]


memo.on_forget += [choice_for.cache_clear, _stored_digest.cache_clear]
