"""The decorator, and the warm call."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner

from autotune.contract import Tolerance
from autotune.contract.declarations import expect
from autotune.contract.names import unknown_name
from autotune.dispatch import memo
from autotune.tuning.settings import checked_settings


def autotune(
    configs: Sequence[triton.Config],
    key: Sequence[str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., object] | None = None,
    post_hook: Callable[..., object] | None = None,
    warmup: object = None,
    rep: object = None,
    use_cuda_graph: bool = False,
    do_bench: object = None,
    cache_results: bool = False,
    *,
    tolerance: Tolerance | None = None,
    trials: int | None = None,
    time: float | None = None,
    l2: str = "cold",
) -> Callable[[Any], "CheckingAutotuner"]:
    """Tune a `triton.jit` kernel at each new key, check every config, and remember the winner.

    The arguments before `tolerance` are Triton's. Those from `warmup` on have no effect.
    """
    return functools.partial(
        CheckingAutotuner,
        triton_options={
            "configs": list(configs),
            "key": key,
            "prune_configs_by": prune_configs_by,
            "reset_to_zero": reset_to_zero,
            "restore_value": restore_value,
            "pre_hook": pre_hook,
            "post_hook": post_hook,
        },
        tolerance=tolerance,
        budget=(trials, time, l2),
    )


class CheckingAutotuner(Autotuner):  # type: ignore[misc]
    """It is one of Triton's own, so that `torch.compile` and other libraries know it."""

    def __init__(
        self,
        fn: Any,
        triton_options: Mapping[str, Any],
        tolerance: Tolerance | None,
        budget: tuple[int | None, float | None, str],
    ) -> None:
        expect(hasattr(fn, "arg_names"), "autotune.triton.autotune goes above @triton.jit")
        super().__init__(fn, fn.arg_names, **triton_options)
        for config in self.configs:
            expect(isinstance(config, triton.Config), f"{config!r} is no triton.Config")
            for name in config.kwargs.keys() - {*self.arg_names, *_compiler_options()}:
                raise unknown_name("parameter", name, self.arg_names)
        for name in {*self.reset_to_zero, *self.restore_value} - {*self.arg_names}:
            raise unknown_name("parameter", name, self.arg_names)
        is_tolerance = isinstance(tolerance, Tolerance | None)
        expect(is_tolerance, f"tolerance must be an autotune.Tolerance, not {tolerance!r}")
        trials, time, l2 = budget
        self.tolerance, self.settings = tolerance, checked_settings(trials, time, 0, False, l2=l2)
        self.untuned_calls: dict[Hashable, tuple[int, triton.Config]] = {}
        """For each key whose data has so far shown nothing, its calls and the config it gets."""
        self._declaration = fn, triton_options, tolerance, budget
        self._key_places = [(n, self.arg_names.index(n)) for n in self.keys if n in self.arg_names]

    def run(self, *args: Any, **kwargs: Any) -> Any:
        count = len(args)
        key = (
            *[args[at] if at < count else kwargs.get(name) for name, at in self._key_places],
            *[x.dtype for x in (*args, *kwargs.values()) if hasattr(x, "dtype")],
        )
        if (config := self.cache.get(key)) is None or memo.explaining:
            from autotune.triton.choosing import choose_config

            config = choose_config(self, key, args, kwargs)
        self.best_config, settings = config, config.all_kwargs()
        if config.pre_hook:
            config.pre_hook(dict(zip(self.arg_names, args, strict=False)) | kwargs | settings)
        return self.fn.run(*args, **kwargs, **settings)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._declaration


@functools.cache
def _compiler_options() -> set[str]:
    """A config may also hold options, for any of Triton's back ends."""
    from triton.backends.amd.compiler import HIPOptions
    from triton.backends.nvidia.compiler import CUDAOptions

    return {*CUDAOptions.__dataclass_fields__, *HIPOptions.__dataclass_fields__}
