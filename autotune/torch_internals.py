"""Every private API of PyTorch that autotune uses. A new version of PyTorch is checked here first.

A name is imported when it is first asked for, since Inductor takes seconds to load.
"""

import pkgutil
from typing import Any

_NAMES = {
    "torch._C": (
        *("_are_functorch_transforms_active", "_cuda_getCurrentRawStream", "_DisableAutocast"),
        *("_dynamo.guards._empty_strided_cpu", "_dynamo.guards._empty_strided_cuda"),
        *(
            *("_dynamo.guards.TensorGuards", "_dynamo.guards.assert_size_stride"),
            "_dynamo.eval_frame.get_eval_frame_callback",
            "_increment_version",
        ),
    ),
    "torch._dispatch.python": ("enable_python_dispatcher",),
    "torch._dynamo": ("register_backend",),
    "torch._dynamo.backends.common": ("aot_autograd",),
    "torch._functorch._aot_autograd.descriptors": ("ParamAOTInput",),
    "torch._functorch._aot_autograd.utils": ("make_boxed_func",),
    "torch._functorch.partitioners": ("min_cut_rematerialization_partition",),
    "torch._guards": ("detect_fake_mode",),
    "torch._inductor": ("aoti_compile_and_package", "config", "list_mode_options"),
    "torch._inductor.codegen.cpp_wrapper_cpu": ("CppWrapperCpu",),
    "torch._inductor.codegen.cpp_wrapper_gpu": ("CppWrapperGpu",),
    "torch._inductor.compile_fx": ("compile_fx", "compile_fx_inner"),
    "torch._inductor.cudagraph_trees": ("reset_cudagraph_trees",),
    "torch._inductor.custom_graph_pass": ("CustomGraphPass",),
    "torch._inductor.decomposition": ("select_decomp_table",),
    "torch._inductor.ir": (
        *("ExternKernel", "FixedLayout", "InputsKernel", "NoneLayout"),
        *("ReinterpretView", "StorageBox", "TensorBox"),
        *("BaseView", "ConcatKernel", "NonOwningLayout", "SliceView", "is_storage_and_layout"),
    ),
    "torch._inductor.lowering": (
        *("fallback_handler", "fallbacks", "lowerings"),
        *("register_lowering", "unsupported_output_tensor"),
    ),
    "torch._inductor.utils": ("convert_shape_to_inductor", "get_donated_idxs"),
    "torch._inductor.virtualized": ("V",),
    "torch._prims_common": ("compute_elementwise_output_logical_to_physical_perm",),
    "torch._subclasses.fake_tensor": ("FakeTensor", "unset_fake_temporarily"),
    "torch._subclasses.functional_tensor": ("FunctionalTensor",),
    "torch.utils._pytree": ("tree_leaves",),
    "torch.utils._sympy.printers": ("PythonPrinter",),
}
PATHS = {
    name.rpartition(".")[2].lstrip("_"): f"{module}:{name}"
    for module, names in _NAMES.items()
    for name in names
}
"""Each name, without its leading underscore, and where PyTorch has it."""

DUAL_LEVEL = "_current_level"
"""This member of `torch.autograd.forward_ad` is negative unless tangents are being carried."""


def __getattr__(name: str) -> Any:
    if name not in PATHS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, pkgutil.resolve_name(PATHS[name]))


def decomposing_with(table: dict[Any, Any]) -> Any:
    """A context in which AOTInductor, which takes no table of decompositions, uses this one."""
    from unittest import mock

    return mock.patch("torch._inductor.compile_fx.select_decomp_table", lambda: table)


def defaults_of(operator: Any) -> dict[str, Any]:
    """Each of an ATen operator's parameters, in order, with its default."""
    return {argument.name: argument.default_value for argument in operator._schema.arguments}


def expression_of(size: Any) -> Any:
    """The SymPy expression of a symbolic size."""
    return size.node.expr


def hint_of(size: Any) -> int:
    """A size's value in the call that is being compiled. This adds no guard."""
    return size if isinstance(size, int) else int(size.node.hint)


def is_erased(node: Any) -> bool:
    """Whether an fx node has left its graph."""
    return bool(node._erased)


def uncompiled(model: Any) -> Any:
    """The module that `torch.compile` has wrapped, or else `model` itself."""
    return getattr(model, "_orig_mod", model)
