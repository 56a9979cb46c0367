"""Has Inductor write our operators into its Python code, with no dispatcher in between.

Inductor allocates and reuses the results' memory as it does its own. Each layer is made where the
code is loaded, so a graph from Inductor's cache is bound in the same way.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from autotune.torch.compile import inputs, layer
from autotune.torch.compile.call import Operand, read
from autotune.torch.compile.nodes import base, value
from autotune.torch.compile.operators import CONCATENATE, DENSE, LAUNCH, NOTE
from autotune.torch.compile.strides import dense_strides
from autotune.torch_internals import (
    BaseView,
    ConcatKernel,
    ExternKernel,
    FixedLayout,
    InputsKernel,
    NoneLayout,
    NonOwningLayout,
    ReinterpretView,
    SliceView,
    StorageBox,
    TensorBox,
    V,
    config,
    convert_shape_to_inductor,
    fallback_handler,
    is_storage_and_layout,
    lowerings,
    register_lowering,
)


class Line(ExternKernel):  # type: ignore[misc]
    """A call of a layer, which the source `making` makes."""

    def __init__(
        self, making: str, device: torch.device, sizes: Sequence[Any], reads: Sequence[Any] = ()
    ) -> None:
        super().__init__(None, NoneLayout(device=device), self.unwrap_storage(reads), tuple(sizes))
        self.making = making
        self.results: list[Any] = []
        V.graph.register_operation(self)

    def get_outputs(self) -> list[Any]:
        return self.results

    def has_side_effects(self) -> bool:
        return not self.results

    def codegen(self, wrapper: Any) -> None:
        name = f"autotune_layer_{wrapper.next_kernel_suffix()}"
        wrapper.header.writeline(f"from {layer.__name__} import Layer, NamedLayer")
        wrapper.header.writeline(f"{name} = {self.making}")
        # Inductor allocates nothing for a result that nothing reads, but the kernel writes it.
        unread = [x for x in self.results if x.get_name() in V.graph.removed_buffers]
        sizes = wrapper.codegen_python_shape_tuple(self.constant_args)
        addresses = (_address(x, wrapper) for x in (*self.inputs, *self.results))
        wrapper.writelines([wrapper.make_buffer_allocation(x) for x in unread])
        wrapper.writeline(f"{name}[{sizes}]({', '.join(addresses)})")
        wrapper.writelines([f"del {x.get_name()}" for x in unread])

    def __str__(self) -> str:
        """Inductor's own text holds that of every kernel before, once for each path to it."""
        return f"autotune.launch({', '.join(x.get_name() for x in self.inputs)})"

    __repr__ = __str__


exported_line: ContextVar[Callable[..., Line] | None] = ContextVar("exported_line", default=None)
"""While a model is exported, this makes each launch's line of C++ from the text of its call."""


class _Result(InputsKernel):  # type: ignore[misc]
    """One of a line's results. Inductor takes only a few kinds of buffer to be in memory."""

    def __init__(self, line: Line, layout: Any) -> None:
        super().__init__(name=None, layout=layout, inputs=[])
        self.line = line
        self.name = V.graph.register_buffer(self)

    def get_defining_op(self) -> Line:
        return self.line

    def get_operation_name(self) -> str:
        return str(self.line.get_operation_name())

    def should_allocate(self) -> bool:
        return True


def _address(x: Any, wrapper: Any) -> str:
    if not isinstance(x, ReinterpretView):
        return f"{x.codegen_reference()}.data_ptr()"
    # To make the view would cost ten times as much.
    start, offset = f"{x.get_name()}.data_ptr()", x.layout.offset * x.get_dtype().itemsize
    return start if offset == 0 else f"{start} + ({wrapper.codegen_sizevar(offset)})"


def _start_wrapper(graph: Any, *args: Any, **kwargs: Any) -> None:
    """Start the graph's code with our check of its inputs, in place of Inductor's."""
    start = partial(type(graph).init_wrapper_code, graph, *args, **kwargs)
    if args or kwargs or not config.size_asserts:  # With arguments, it starts only a part.
        start()
        return
    with config.patch(size_asserts=False):
        start()
    wrapper, names, expected = graph.wrapper_code, "", []
    fit = "as_saved" if graph.is_backward else "as_compiled"
    wrapper.header.writeline(f"from {inputs.__name__} import InputCheck, {fit}")
    for name, x in graph.graph_inputs.items():
        if isinstance(x, TensorBox) and name in graph.graph_input_names and _is_checked(x):
            layout = graph.graph_inputs_original[name].get_layout()
            sizes = ", ".join(map(wrapper.codegen_python_shape_tuple, (layout.size, layout.stride)))
            if any(getattr(n, "free_symbols", ()) for n in (*layout.size, *layout.stride)):
                wrapper.writeline(f"{name} = {fit}({name}, {sizes})")
            else:
                names += f"{name}, "
                expected.append(f"({sizes}, {layout.dtype}, {str(layout.device)!r})")
    if expected:
        check = f"autotune_check_{wrapper.next_kernel_suffix()}"
        wrapper.header.writeline(f"{check} = InputCheck({fit}, {', '.join(expected)})")
        wrapper.writeline(f"{names}= {check}(({names}))")


def _is_checked(x: Any) -> bool:
    # Attention saves its random seed on the host or on the GPU, whatever its trace says.
    is_seed = not x.get_size() and not x.get_dtype().is_floating_point
    return bool(x.get_numel() != 0) and not is_seed


def _writes_python() -> bool:
    return not (V.graph.cpp_wrapper or V.graph.fx_wrapper)


def _with_strides(x: Any, strides: Sequence[Any]) -> Any:
    if isinstance(x.data, StorageBox):
        x.realize()  # Otherwise each kernel that reads it would get a copy of its own.
    return ExternKernel.require_exact_strides(x, convert_shape_to_inductor(strides))


def _store_base(x: Any, node: Node) -> None:
    """Otherwise each view of an elementwise result, such as its transpose, would be a copy."""
    owner = value(base(node))
    if isinstance(x.data, BaseView) and owner.untyped_storage() is value(node).untyped_storage():
        stored = TensorBox(x.data.unwrap_view())
        is_owner = [*stored.get_size()] == convert_shape_to_inductor(owner.shape)
        if is_owner and not is_storage_and_layout(stored):
            _with_strides(stored, owner.stride())


def _layout_of(x: torch.Tensor) -> Any:
    return FixedLayout(x.device, x.dtype, *map(convert_shape_to_inductor, (x.shape, x.stride())))


@register_lowering(LAUNCH, type_promotion_kind=None)  # type: ignore[untyped-decorator]
def _launch(given: list[Any], sizes: list[Any], call: str, name: str | None, menu: str) -> Any:
    node = V.graph.current_node
    symbols = (size.meta["val"] if hasattr(size, "meta") else size for size in node.args[1])
    operands: list[Operand] = [*read(call).at(*symbols).inputs.values()]
    for x, source in zip(given, node.args[0], strict=True):
        _store_base(x, source)
    laid_out = [
        _with_strides(x, operand.stride()) for x, operand in zip(given, operands, strict=True)
    ]
    device = laid_out[0].get_device()
    if _writes_python():
        V.graph.init_wrapper_code = partial(_start_wrapper, V.graph)
        line = Line(f"Layer{(call, name, menu, str(device))}", device, sizes, laid_out)
    elif make_line := exported_line.get():
        line = make_line(call, device, sizes, laid_out)
    else:
        return fallback_handler(LAUNCH, add_to_fallback_set=False)(
            laid_out, sizes, call, name, menu
        )
    line.results = [_Result(line, _layout_of(result)) for result in value(node)]
    return [TensorBox.create(result) for result in line.results]


@register_lowering(NOTE, type_promotion_kind=None)  # type: ignore[untyped-decorator]
def _note(device: torch.device, sizes: list[Any], call: str, name: str) -> None:
    if _writes_python():
        Line(f"NamedLayer{(call, name)}", device, sizes)


@register_lowering(DENSE, type_promotion_kind=None)  # type: ignore[untyped-decorator]
def _dense(x: Any, order: list[int]) -> Any:
    """Inductor computes an elementwise operand in the kernel that makes the copy."""
    return _with_strides(ExternKernel.copy_input(x), dense_strides(x.get_size(), order))


@register_lowering(CONCATENATE, type_promotion_kind=None)  # type: ignore[untyped-decorator]
def _concatenate(
    pieces: list[Any], axis: int, order: list[int], placed: list[int], width: int
) -> Any:
    """As Inductor's own `ConcatKernel`, which takes in only the buffers that it lays out itself."""
    whole = ConcatKernel(name=None, layout=_layout_of(value(V.graph.current_node)), inputs=[])
    storage, start = StorageBox(whole), 0
    for position, piece in enumerate(pieces):
        place = SliceView.create(storage, axis, start, start := start + piece.get_size()[axis])
        buffer = piece.data.data if isinstance(piece.data, StorageBox) else None
        is_free = isinstance(buffer, _Result | ConcatKernel) and isinstance(
            buffer.layout, FixedLayout
        )
        if buffer and is_free and position in placed and _has_strides_of(buffer, place):
            buffer.layout = NonOwningLayout(place)
        else:
            buffer = ConcatKernel.realize_into(
                lowerings[torch.ops.aten.clone.default](piece), place
            )
        whole.inputs.append(buffer)
    whole.name = V.graph.register_buffer(whole)
    whole.inputs = ConcatKernel.unwrap_storage(whole.inputs)
    V.graph.register_operation(whole)
    return TensorBox(storage)


def _has_strides_of(buffer: Any, place: Any) -> bool:
    """A kernel has its strides built in, and with others would write outside its place."""
    strides = buffer.get_stride(), place.get_stride()
    return bool(V.graph.sizevars.statically_known_list_equals(*strides))
