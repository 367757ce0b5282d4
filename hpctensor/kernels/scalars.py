"""Machine operations on single numbers that numba does not offer."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hpctensor.kernels.machine import IS_X86

I32, I64 = ir.IntType(32), ir.IntType(64)
FLUSH_TO_ZERO = 0x8040  # the FTZ and DAZ bits of MXCSR


def call(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **options)


def address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Where element args[1] of the C-contiguous array args[0] lies, counting flat."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(array.data, [context.cast(builder, args[1], signature.args[1], types.intp)])


@intrinsic
def item(_: Any, array: Any, offset: Any) -> Any:
    """`array.flat[offset]`, with no test for a negative offset."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address(context, builder, signature, args))

    return array.dtype(array, offset), emit


@intrinsic
def eight_bytes(_: Any, text: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = address(context, builder, signature, args)
        return builder.load(builder.bitcast(start, I64.as_pointer()), align=1)

    return types.uint64(text, offset), emit


@intrinsic
def trailing_zeros(_: Any, bits: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.uint64), emit


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left × right + addend, rounded once."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return call(builder, "llvm.fma.f64", ir.DoubleType(), *args)

    return types.float64(types.float64, types.float64, types.float64), emit


@intrinsic
def next_ticket(_: Any, counter: Any) -> Any:
    """Add one to `counter[0]` atomically, and return what it held."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        data = context.make_array(counter)(context, builder, args[0]).data
        return builder.atomic_rmw("add", data, I64(1), "monotonic")

    return types.int64(counter), emit


@intrinsic
def forget_loads(_: Any) -> Any:
    """Make the compiler load again after this point, instead of spilling what it loaded."""

    def emit(_context: Any, builder: Any, _signature: Any, _args: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], True)

    return types.none(), emit


def _float_mode(builder: Any, instruction: str, mode: Any) -> Any:
    slot = cgutils.alloca_once_value(builder, mode)
    if IS_X86:
        pointer = builder.bitcast(slot, cgutils.voidptr_t)
        call(builder, f"llvm.x86.sse.{instruction}", ir.VoidType(), pointer)
    return builder.load(slot)


@intrinsic
def flush_subnormals(_: Any) -> Any:
    """Treat subnormal numbers, which x86 handles slowly, as 0. Returns the mode to restore."""

    def emit(_context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        mode = _float_mode(builder, "stmxcsr", I32(0))
        _float_mode(builder, "ldmxcsr", builder.or_(mode, I32(FLUSH_TO_ZERO)))
        return mode

    return types.uint32(), emit


@intrinsic
def restore_subnormals(_: Any, mode: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _float_mode(builder, "ldmxcsr", args[0])

    return types.uint32(types.uint32), emit
