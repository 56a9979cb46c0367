"""Carries a user's integer arithmetic over to C++, by running it on stand-ins for the integers.

The function runs once for each way through its branches. A way on which it raises, as any use of a
stand-in but arithmetic does, gives no answer in C++ either. See cpp/include/integers.h.
"""

import builtins
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NoReturn

from autotune.contract.by_name import ByName

_MOST_RUNS, _MOST_BRANCHES, _MOST_CHARACTERS = 256, 48, 4096
NO_ANSWER = "return {};"


class _Undecided(BaseException):
    """A branch that this run has no decision for. No `except Exception` of a user's stops it."""


_decisions: ContextVar[dict[str, bool]] = ContextVar("decisions")


def _operation(form: str) -> tuple[Any, Any]:
    """An operator's method, and its reflection."""
    return (
        lambda a, b: Integer(form.format(source(a), source(b))),
        lambda b, a: Integer(form.format(source(a), source(b))),
    )


def _comparison(sign: str) -> Any:
    def compare(a: "Integer", b: Any) -> "Integer":
        return Integer(f"Integer({a.code} {sign} {whole_source(b)})")

    return compare


class Integer:
    """An integer that is known only when the C++ runs."""

    __array_priority__ = 1  # NumPy's integers leave an operation to it.

    def __init__(self, code: str) -> None:
        if len(code) > _MOST_CHARACTERS:
            raise OverflowError
        self.code = code

    __add__, __radd__ = _operation("add({}, {})")
    __sub__, __rsub__ = _operation("subtract({}, {})")
    __mul__, __rmul__ = _operation("multiply({}, {})")
    __floordiv__, __rfloordiv__ = _operation("divide({}, {})")
    __mod__, __rmod__ = _operation("modulo({}, {})")
    __pow__, __rpow__ = _operation("power({}, {})")
    __lshift__, __rlshift__ = _operation("multiply({}, power(2, {}))")
    __rshift__, __rrshift__ = _operation("divide({}, power(2, {}))")
    __and__, __rand__ = _operation("({} & {})")
    __or__, __ror__ = _operation("({} | {})")
    __xor__, __rxor__ = _operation("({} ^ {})")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))

    def __bool__(self) -> bool:
        if self.code not in (decisions := _decisions.get()):
            raise _Undecided(self.code)
        return decisions[self.code]

    def __neg__(self) -> Any:
        return 0 - self

    def __invert__(self) -> Any:
        return -1 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __truediv__(self, other: Any) -> "_Quotient":
        return _Quotient(self, other)

    def __ceil__(self) -> "Integer":
        return self

    __floor__ = __pos__ = __ceil__

    def bit_length(self) -> "Integer":
        return Integer(f"bit_length({self.code})")

    def __repr__(self) -> NoReturn:
        raise TypeError("its digits are not known")


class _Quotient:
    """The `n / TILE` that `ceil` or `floor` makes whole."""

    def __init__(self, dividend: Integer, divisor: Any) -> None:
        self._dividend, self._divisor = (
            Integer(f"exact_in_double({whole_source(x)})") for x in (dividend, divisor)
        )

    def __floor__(self) -> Any:
        return self._dividend // self._divisor

    def __ceil__(self) -> Any:
        return -(-self._dividend // self._divisor)

    def __repr__(self, *other: object) -> NoReturn:
        raise TypeError("its value is not known")

    __bool__ = __eq__ = __repr__


@dataclass(frozen=True)
class Array:
    """What `ArrayView` is to a function in Python."""

    shape: tuple[Integer, ...]
    dtype: str
    itemsize: int
    size: Any = field(repr=False)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize


def source(x: Any) -> str:
    if isinstance(x, Integer):
        return x.code
    if abs(number := operator.index(x)) >= 2**63:
        raise OverflowError
    return f"{number}ll"


def whole_source(x: Any) -> str:
    """Where a float would make no difference, as in `n > 1e6`, one that is whole will do."""
    return source(int(x) if isinstance(x, float) and x.is_integer() else x)


def on_stand_ins(function: ByName) -> ByName:
    """The function with a `len` and an `int` of its own, as Python's must give real integers."""
    if not isinstance(plain := function.function, FunctionType):
        return function
    own = {
        "len": lambda x: x.shape[0] if isinstance(x, Array) else len(x),
        "int": lambda x: x if isinstance(x, Integer) else int(x),
    }
    scope = {**plain.__globals__, "__builtins__": vars(builtins) | own}
    copy = FunctionType(plain.__code__, scope, None, plain.__defaults__, plain.__closure__)
    copy.__kwdefaults__ = plain.__kwdefaults__
    vars(copy).update(vars(plain))
    return ByName(function.label, copy, function.names)


def statements(function: Callable[[], str]) -> list[str]:
    """C++ that takes the branches of `function`, which returns the statement at their end."""
    runs = iter(range(_MOST_RUNS))

    def after(decisions: dict[str, bool]) -> Iterator[str]:
        if next(runs, None) is None or len(decisions) > _MOST_BRANCHES:
            yield NO_ANSWER
            return
        token = _decisions.set(decisions)
        try:
            end, condition = function(), None
        except _Undecided as undecided:
            (condition,) = undecided.args
        except Exception:
            end, condition = NO_ANSWER, None
        finally:
            _decisions.reset(token)
        if condition is None:
            yield end
            return
        otherwise = list(after(decisions | {condition: False}))
        yield f"if ({condition}) {{"
        yield from (f"  {line}" for line in after(decisions | {condition: True}))
        yield "}"
        yield from otherwise

    return list(after({}))
