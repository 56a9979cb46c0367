"""Turns one config of a call into a job for the compilers and a launch for the device worker.

Grids and heuristics are worked out here, so they may use anything of the caller's.
"""

import contextlib
import copy
import functools
import inspect
import json
import threading
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import triton

from autotune.contract import Device
from autotune.functions.reach import is_jitted
from autotune.functions.running import BuiltCall
from autotune.functions.shipping import Shipment
from autotune.triton.launching import Compile, jitted_in, launch

_hook_lock = threading.Lock()


class Call:
    """What the configs of one call have in common."""

    def __init__(
        self, kernel: Any, arguments: Mapping[str, Any], sent: Shipment, grid: Any, device: Device
    ) -> None:
        self.arguments, self.sent, self.grid, self.device = arguments, sent, grid, device
        self.jitted, self.heuristics = jitted_in(kernel), _without_launch(kernel)
        name = self.jitted.fn.__name__
        self.kernel = Shipment.of(name, self.jitted)
        self.launcher = Shipment.of(name, functools.partial(launch, self.jitted))
        parameters = inspect.signature(self.jitted.fn).parameters.values()
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.has_launcher = False
        self.builder = functools.cache(functools.partial(_Builder, self))


class _Builder:
    def __init__(self, call: Call, config: triton.Config) -> None:
        self._call, self._config = call, config

    def jobs(self) -> Sequence[Compile]:
        return self._jobs

    def built(self, results: Sequence[Any]) -> BuiltCall:
        call, hook, keywords = self._call, self._config.pre_hook, self._keywords
        named = {**call.defaults, **call.arguments, **keywords}
        grid = tuple(map(int, call.grid(named) if callable(call.grid) else call.grid))
        settings = Shipment.of("a config's pre_hook", (grid, hook, keywords))
        identity: Any = settings
        if results and not hook:
            run_time = [each.name for each in call.jitted.params if not each.is_constexpr]
            identity = *results, grid, repr([keywords.get(name) for name in run_time])
        usage = results[0][0] if results else None
        return BuiltCall(call.launcher, call.sent, settings, identity, usage=usage)

    @functools.cached_property
    def _keywords(self) -> dict[str, Any]:
        """What the config and the heuristics add to the call."""
        arguments, settings = self._call.arguments, self._config.all_kwargs()
        # Such a hook sets the descriptors' tiles, which are compiled in.
        if self._config.pre_hook and any(hasattr(x, "block_shape") for x in arguments.values()):
            self._config.pre_hook({**arguments, **settings})
        final = self._call.heuristics.run(**arguments, **settings, grid=None, warmup=False)
        return {n: x for n, x in final.items() if n not in arguments or x is not arguments[n]}

    @functools.cached_property
    def _jobs(self) -> list[Compile]:
        call = self._call
        if not (request := _compile_request(call.jitted, {**call.arguments, **self._keywords})):
            return []
        options = json.loads(request["specialization_data"])["options"]
        specialisation = (
            call.jitted.ASTSource,
            (request["signature"], request["constants"], request["configs"][0]),
            triton.runtime.driver.active.get_current_target(),
            {name: tuple(x) if isinstance(x, list) else x for name, x in options.items()},
        )
        with_launcher, call.has_launcher = not call.has_launcher, True
        sent = Shipment.of("a config", specialisation)
        return [Compile(call.kernel, sent, call.device.shared_bytes, with_launcher)]


def _without_launch(kernel: Any) -> Any:
    """A copy of a stack of decorators, whose `run` returns the keywords that reach the bottom."""
    if is_jitted(kernel):
        return SimpleNamespace(run=lambda grid, warmup, **keywords: keywords)
    wrapper = copy.copy(kernel)
    wrapper.fn = _without_launch(kernel.fn)
    return wrapper


def _compile_request(jitted: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """What Triton would compile for this call. It is empty if that is done, or never needed."""
    request: dict[str, Any] = {}
    knobs, thread = triton.knobs.runtime, threading.get_ident()

    def note(**facts: Any) -> object:
        if threading.get_ident() != thread:
            return previous and previous(**facts)
        request.update(facts["compile"])
        return True

    with _hook_lock:
        previous, knobs.jit_cache_hook = knobs.jit_cache_hook, note
        try:
            # JSON cannot hold every constant. The device worker then compiles for itself.
            with contextlib.suppress(TypeError):
                jitted.run(grid=None, warmup=True, **arguments)
        finally:
            knobs.jit_cache_hook = previous
    return request
