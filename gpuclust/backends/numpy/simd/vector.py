"""Vectors of floats for compiled code, two of the host's registers wide.

Arithmetic, comparisons, `abs`, `min` and `max` work lane by lane, and a number on either side is repeated across the
lanes; `vector[lane]` reads one. Vector products and sums may fuse into FMA, which Numba's scalars never do. So
one formula gives the fast estimate when handed vectors, and the reference when handed float64 scalars.

Functions that take `(array, offset)` count the offset in items from the start of a C-contiguous array.
"""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, config, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model
from numpy.typing import DTypeLike, NDArray

Vector: TypeAlias = Any

_FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
REGISTER_BYTES = 64 if "+avx512bw" in _FEATURES else 32 if "+avx" in _FEATURES else 16
VECTOR_BYTES = max(64, 2 * REGISTER_BYTES)  # NEON has narrow registers, but enough of them to take four.
WIDE_LANES = VECTOR_BYTES // 8  # Of a float64 vector.
MULTIPLIES_PAIRS = "+avx2" in _FEATURES  # Whether `add_pair_products` is twice as quick as FMA.

_I32, _I64 = ir.IntType(32), ir.IntType(64)


def aligned(n_vectors: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return scratch space of shape (n_vectors, lanes) whose rows do not straddle cache lines."""
    raw = np.empty((n_vectors + 2) * VECTOR_BYTES, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % VECTOR_BYTES
    return np.ndarray((n_vectors, VECTOR_BYTES // np.dtype(dtype).itemsize), dtype, raw, start)


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int | None = None) -> None:
        self.dtype, self.lanes = dtype, lanes or VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(picks)), picks))


def address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, lanes: int) -> Any:
    item = builder.gep(context.make_array(kind)(context, builder, array).data, [offset])
    return builder.bitcast(item, ir.VectorType(context.get_data_type(kind.dtype), lanes).as_pointer())


def convert(context: Any, builder: Any, value: Any, kind: Any, target: Any) -> Any:
    """Convert a number or a vector to the target type."""
    if not isinstance(target, VectorType) or kind == target:
        return context.cast(builder, value, kind, target)
    result = context.get_value_type(target)
    if isinstance(kind, VectorType) and isinstance(kind.dtype, types.Integer):
        return (builder.sitofp if kind.dtype.signed else builder.uitofp)(value, result)
    if isinstance(kind, VectorType):
        return (builder.fpext if target.dtype.bitwidth > kind.dtype.bitwidth else builder.fptrunc)(value, result)
    one = builder.insert_element(result(ir.Undefined), context.cast(builder, value, kind, target.dtype), _I32(0))
    return shuffle(builder, one, one, [0] * target.lanes)


def _llvm(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    suffix = f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name
    prototype = ir.FunctionType(kind, [kind] * len(values))
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, f"llvm.{name}.{suffix}"), values)


def _first_vector(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, VectorType)), None)


def _define(function: Callable[..., Any], arity: int, build: Callable[..., Any], compares: bool = False) -> None:
    """Teach Numba a Python operator or builtin on vectors, with no function of its own to compile."""

    def generic(self: Any, args: tuple[Any, ...], keywords: Any) -> Any:
        vector = _first_vector(*args)
        if vector is None or len(args) != arity:
            return None
        return (VectorType(types.boolean, vector.lanes) if compares else vector)(*args)

    def lower(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
        kinds = signature.args
        return build(builder, *(convert(context, builder, *pair, _first_vector(*kinds)) for pair in zip(args, kinds)))  # noqa: B905

    infer_global(function)(type("VectorTemplate", (AbstractTemplate,), {"generic": generic}))
    patterns = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
    for pattern in patterns if arity == 2 else [(VectorType,)]:
        lower_builtin(function, *pattern)(lower)


def _define_operators() -> None:
    for name, instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
        for function in getattr(operator, name), getattr(operator, f"i{name}"):
            _define(function, 2, lambda builder, a, b, i=instruction: getattr(builder, i)(a, b, flags=["contract"]))
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
        _define(getattr(operator, name), 2, lambda builder, a, b, s=symbol: builder.fcmp_ordered(s, a, b), True)
    _define(operator.and_, 2, lambda builder, a, b: builder.and_(a, b))
    _define(operator.or_, 2, lambda builder, a, b: builder.or_(a, b))
    _define(operator.neg, 1, lambda builder, a: builder.fneg(a))
    _define(abs, 1, lambda builder, a: _llvm(builder, "fabs", a))
    _define(min, 2, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
    _define(max, 2, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


_define_operators()


@infer_global(operator.getitem)
class _LaneTemplate(AbstractTemplate):
    def generic(self, args: tuple[Any, ...], keywords: Any) -> Any:
        return args[0].dtype(args[0], types.intp) if isinstance(args[0], VectorType) else None


@lower_builtin(operator.getitem, VectorType, types.intp)
def _lane(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
    return builder.extract_element(*args)


def _lanewise(name: str) -> Any:
    def define(typing: Any, x: Any) -> Any:
        return x(x), lambda context, builder, signature, args: _llvm(builder, name, *args)

    return intrinsic(define)


# These take a vector or a float. `rint` rounds ties to even.
sqrt, floor, rint, asin = map(_lanewise, ("sqrt", "floor", "rint", "asin"))


@intrinsic
def fill(typing: Any, like: Any, value: Any) -> Any:
    """Return a vector that repeats `value`, of the dtype of an array or a vector `like`, or of a float `like`."""
    vector = like if isinstance(like, VectorType) else VectorType(getattr(like, "dtype", like))
    return vector(like, value), lambda context, builder, _, args: convert(context, builder, args[1], value, vector)


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    """Choose lane by lane, or between two float64 scalars, without a branch."""
    result = _first_vector(a, b) or types.float64
    if isinstance(mask, VectorType) and result == types.float64:
        result = VectorType(types.float64 if mask.lanes == WIDE_LANES else types.float32)

    def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
        chosen, other = convert(context, builder, args[1], a, result), convert(context, builder, args[2], b, result)
        return builder.select(args[0], chosen, other)

    return result(mask, a, b), build


def _loader(dtype: Any) -> Any:
    def define(typing: Any, array: Any, offset: Any) -> Any:
        vector = VectorType(dtype or array.dtype)

        def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
            values = builder.load(address(context, builder, array, args[0], args[1], vector.lanes), align=1)
            return convert(context, builder, values, VectorType(array.dtype, vector.lanes), vector)

        return vector(array, types.intp), build

    return intrinsic(define)


load = _loader(None)  # load(array, offset): a vector of the array's dtype.
load_wide = _loader(types.float64)  # load_wide(array, offset): `WIDE_LANES` items, as float64.


@intrinsic
def item(typing: Any, array: Any, offset: Any) -> Any:
    """Return one item, without the test for a negative index that subscripts make."""

    def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
        return builder.load(builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]]))

    return array.dtype(array, types.intp), build


@intrinsic
def put(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write one item."""

    def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> None:
        builder.store(args[2], builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]]))

    return types.void(array, types.intp, array.dtype), build


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start bringing an item's cache line in from memory."""

    def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> None:
        place = builder.bitcast(address(context, builder, array, args[0], args[1], 1), cgutils.voidptr_t)
        prototype = ir.FunctionType(ir.VoidType(), [place.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        builder.call(function, [place, _I32(0), _I32(2), _I32(1)])  # To read, into the L2 cache, as data.

    return types.void(array, types.intp), build


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write all the lanes, converted to the array's dtype. Integers are cut towards zero."""

    def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> None:
        target = VectorType(array.dtype, vector.lanes)
        if isinstance(array.dtype, types.Integer):
            values = builder.fptosi(args[2], context.get_value_type(target))
        else:
            values = convert(context, builder, args[2], vector, target)
        builder.store(values, address(context, builder, array, args[0], args[1], vector.lanes), align=1)

    return types.void(array, types.intp, vector), build


@intrinsic(prefer_literal=True)
def on_stack(typing: Any, like: Any, n_vectors: Any) -> Any:
    """Return flat scratch space of an array's dtype, for a constant number of vectors, until the function returns."""
    kind, size = types.Array(like.dtype, 1, "C"), n_vectors.literal_value * VectorType(like.dtype).lanes

    def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
        with builder.goto_entry_block():
            data = builder.alloca(context.get_data_type(like.dtype), size)
        data.align, itemsize = VECTOR_BYTES, _I64(like.dtype.bitwidth // 8)
        array = context.make_array(kind)(context, builder)
        context.populate_array(
            array, data=data, shape=[_I64(size)], strides=[itemsize], itemsize=itemsize, meminfo=None
        )
        return array._getvalue()

    return kind(like, n_vectors), build


@intrinsic
def lanes(typing: Any, like: Any) -> Any:
    """Return the lanes in a vector of an array's or a vector's dtype, as a constant."""
    return types.intp(like), lambda *_: _I64(VectorType(like.dtype).lanes)


@intrinsic
def lane_numbers(typing: Any, like: Any) -> Any:
    """Return 0, 1, 2, … in a vector of an array's or a vector's dtype."""
    vector = VectorType(like.dtype)
    return vector(like), lambda context, *_: context.get_value_type(vector)([float(i) for i in range(vector.lanes)])


@intrinsic(prefer_literal=True)
def rotate(typing: Any, vector: Any, steps: Any) -> Any:
    """Move each lane down by a constant number of steps, and the lowest ones to the top."""
    picks = [(lane + steps.literal_value) % vector.lanes for lane in range(vector.lanes)]
    return vector(vector, steps), lambda context, builder, _, args: shuffle(builder, args[0], args[0], picks)


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """Return an integer with a bit set for each true lane. Visit them with `lowest` and `mask &= mask - 1`."""

    def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(getattr(mask, "lanes", 1))), _I64)

    return types.int64(mask), build


@intrinsic
def lowest(typing: Any, mask: Any) -> Any:
    """Return the position of the lowest set bit."""
    return types.int64(types.int64), lambda context, builder, _, args: builder.cttz(args[0], ir.IntType(1)(1))


def _folder(operation: Callable[[Any, Any, Any], Any]) -> Any:
    def define(typing: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
            value = args[0]
            while half := value.type.count // 2:
                halves = (shuffle(builder, value, value, list(range(start, start + half))) for start in (0, half))
                value = operation(builder, *halves)
            return builder.extract_element(value, _I32(0))

        return vector.dtype(vector), build

    return intrinsic(define)


lane_sum = _folder(lambda builder, a, b: builder.fadd(a, b))
lane_max = _folder(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
