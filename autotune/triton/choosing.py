"""The config for a key that this process has not met: a stored one, or else a new winner."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import triton

from autotune.backends import open_backend
from autotune.contract import Config, Device
from autotune.dispatch import Choice, choose, memo
from autotune.dispatch.arrays import HOST, adapter_for, device_name
from autotune.dispatch.stored import PIN_VARIABLE, pinned_results
from autotune.functions.views import arrays_in
from autotune.runtime.worker import is_worker
from autotune.store import user_store
from autotune.triton.autotuner import CheckingAutotuner
from autotune.triton.op import TritonOp
from autotune.triton.workers import start_early


def choose_config(
    tuner: CheckingAutotuner, key: Hashable, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> triton.Config:
    """Also notes it in `tuner.cache`, unless a later call may do better."""
    if key in tuner.untuned_calls and not memo.explaining:
        calls, config = tuner.untuned_calls[key]
        tuner.untuned_calls[key] = calls + 1, config
        if calls.bit_count() > 1:  # Looking at every call's data would be slow.
            return config
    tuner.nargs = named = dict(zip(tuner.arg_names, args, strict=False))
    configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
    arguments = {n: x for n, x in {**named, **kwargs}.items() if n not in ("grid", "warmup")}
    for name in {name for config in configs for name in config.kwargs} & arguments.keys():
        raise ValueError(f"{name} is set by the configs, so the call must leave it out")
    arrays = arrays_in(arguments)
    places = ((adapter_for(name, x).ordinal(x), name) for name, x in arrays.items())
    ordinal, name = max(places, default=(HOST, ""))
    op, device = TritonOp(tuner, configs, arguments), _model(ordinal)
    if memo.explaining:
        memo.offer(SimpleNamespace(choice=_stored_or_first(op, device)))

    # A hand-made launch with no data, a capture and another tuner's worker can tune nothing.
    is_held = not name or kwargs.get("warmup") or is_worker()
    if is_held or adapter_for(name, arrays[name]).is_capturing(ordinal):
        config = op.configs[_stored_or_first(op, device).config]
        return tuner.cache.setdefault(key, config) if is_worker() else config
    if len(op.configs) == 1:
        config = configs[0]
    elif pinned_results():
        config = op.configs[(choice := _stored_or_first(op, device)).config]
        if choice.origin == "default":
            news = (
                f"{PIN_VARIABLE} has nothing current for {op.case.id}, so it gets its first config"
            )
            warnings.warn(news, stacklevel=4)
    else:
        if not user_store().read(device).find(op.case.op, op.case.problem):
            start_early(device_name(ordinal))
        from autotune.triton.tuning import tuned_config

        chosen, doubt = tuned_config(tuner, op, arguments, kwargs["grid"], device, ordinal)
        config = op.configs[chosen]
        if doubt:
            if tuner.untuned_calls.setdefault(key, (1, config))[0] == 1:
                warnings.warn(
                    f"{op.case.id} waits for other data to be tuned: {doubt}", stacklevel=4
                )
            return config
    if len(tuner.configs) > 1:
        tuner.pre_hook({**arguments, **config.all_kwargs()}, reset_only=True)
    tuner.cache[key] = config
    return config


def _stored_or_first(op: TritonOp, device: Device) -> Choice:
    """Nothing is borrowed from other keys, since it would run unchecked."""
    case = op.case
    choice = choose(case.op, case.problem, device)
    if choice.time_us is not None:
        return choice
    first: Config = next(iter(op.configs))
    reason = "This key is not tuned yet, so this is the first config."
    return Choice(case.op.name, case.problem, device.name, first, "default", reason)


def _model(ordinal: int) -> Device:
    if ordinal == HOST:
        return open_backend("cpu").device
    from autotune.backends.cuda.driver import identify  # A stored winner then needs no CuPy.

    return identify(ordinal)[0]
