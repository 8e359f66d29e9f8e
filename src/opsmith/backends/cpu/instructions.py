"""The LLVM instructions for primitive operations, on one scalar or one vector."""

from __future__ import annotations

from dataclasses import dataclass

from ...ir.expr import COMPARISONS, Expr
from ...ir.types import BOOL, F16, Type
from .function import Function
from .llvm_text import constants, literal, mangled, scalar_type, vector_of

_FLOAT_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_COMPARISONS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
_INTRINSICS = {"abs": "fabs", "round": "rint"}


def _tests_for_nan(condition: Expr) -> bool:
    return condition.op == "ne" and condition.args[0] is condition.args[1]


@dataclass(frozen=True)
class Instructions:
    """With no `lanes`, these are the scalar instructions.

    Without mask registers, a vector of bools is a vector of integers, all ones or all zeros and
    as wide as the lanes. LLVM would pack an `i1` vector at the end of every basic block.
    """

    f: Function
    lanes: int = 0

    @property
    def predicate_type(self) -> str:
        return vector_of("i1", self.lanes)

    @property
    def _mask_element(self) -> str:
        target = self.f.module.target
        return (
            "i1"
            if target.mask_registers or not self.lanes
            else f"i{min(target.vector_bits // self.lanes, 64)}"
        )

    def element(self, type: Type) -> str:
        return self._mask_element if type is BOOL else scalar_type(type)

    def type(self, type: Type) -> str:
        return vector_of(self.element(type), self.lanes)

    def constant(self, value: object, type: Type) -> str:
        if not self.lanes:
            return literal(value, type)
        text = str(-bool(value)) if type is BOOL else literal(value, type)
        return f"splat ({self.element(type)} {text})"

    def splat(self, value: str, type: Type) -> str:
        element, vector = self.element(type), self.type(type)
        if element != scalar_type(type):
            value = self.f.let(f"sext i1 {value} to {element}")
        first = self.f.let(f"insertelement {vector} poison, {element} {value}, i32 0")
        return self.f.let(
            f"shufflevector {vector} {first}, {vector} poison, <{self.lanes} x i32> zeroinitializer"
        )

    def first_lane(self, vector: str, type: Type) -> str:
        element = self.f.let(f"extractelement {self.type(type)} {vector}, i32 0")
        if self.element(type) == scalar_type(type):
            return element
        return self.f.let(f"icmp ne {self.element(type)} {element}, 0")

    def shuffle(self, type: str, a: str, pattern: object, b: str = "poison") -> str:
        return self.f.let(f"shufflevector {type} {a}, {type} {b}, {constants(pattern)}")

    def predicate(self, mask: str) -> str:
        if self._mask_element == "i1":
            return mask
        return self.f.let(f"icmp slt {self.type(BOOL)} {mask}, zeroinitializer")

    def mask(self, predicate: str) -> str:
        if self._mask_element == "i1":
            return predicate
        return self.f.let(f"sext {self.predicate_type} {predicate} to {self.type(BOOL)}")

    def select(self, mask: str, type: str, a: str, b: str) -> str:
        return self.f.let(
            f"select {self.predicate_type} {self.predicate(mask)}, {type} {a}, {type} {b}"
        )

    def intrinsic(self, name: str, type: str, *args: str) -> str:
        return self.f.call(type, f"llvm.{name}.{mangled(type)}", *((type, arg) for arg in args))

    def compute(self, expr: Expr, args: list[str]) -> str:
        op, source = expr.op, expr.args[-1].type
        type = self.type(source)
        if op == "select" and not self.lanes and _tests_for_nan(expr.args[0]):
            # LLVM makes a rare choice a branch, which keeps the test off a chain of minima.
            choice = f"select i1 {args[0]}, {type} {args[1]}, {type} {args[2]}"
            return self.f.let(f"{choice}, {self.f.module.rarely}")
        if op == "select":
            return self.select(args[0], type, *args[1:])
        if op in ("cast", "truncate", "bitcast"):
            return self._convert(op, args[0], source, expr.type)
        if op in COMPARISONS:
            sign = "s" if source.signed else "u"
            test = f"icmp {op}" if op in ("eq", "ne") else f"icmp {sign}{op}"
            if source.is_float:
                test = f"fcmp {_FLOAT_COMPARISONS[op]}"
            return self.mask(self.f.let(f"{test} {type} {args[0]}, {args[1]}"))
        if op in ("quotient", "shl", "shr") and not expr.args[1].is_const:
            args = [args[0], self._harmless(op, source, args[1])]
        return (self._float if source.is_float else self._integer)(op, source, type, args)

    def _harmless(self, op: str, source: Type, operand: str) -> str:
        """Intervals hold only in lanes that are on, and the others must not trap either."""
        let, type, one = self.f.let, self.type(source), self.constant(1, source)
        if op != "quotient":
            return let(f"and {type} {operand}, {self.constant(source.bits - 1, source)}")
        shifted = let(f"add {type} {operand}, {self.constant(int(source.signed), source)}")
        traps = let(f"icmp ule {type} {shifted}, {self.constant(int(source.signed), source)}")
        return let(f"select {self.predicate_type} {traps}, {type} {one}, {type} {operand}")

    def _float(self, op: str, _: Type, type: str, args: list[str]) -> str:
        let = self.f.let
        if op in _FLOAT_INSTRUCTIONS:
            return let(f"{_FLOAT_INSTRUCTIONS[op]} {type} {args[0]}, {args[1]}")
        if op == "neg":
            return let(f"fneg {type} {args[0]}")
        if op == "muladd" and not self.f.module.target.fma:
            return let(f"fadd {type} {let(f'fmul {type} {args[0]}, {args[1]}')}, {args[2]}")
        return self.intrinsic("fma" if op == "muladd" else _INTRINSICS.get(op, op), type, *args)

    def _integer(self, op: str, source: Type, type: str, args: list[str]) -> str:
        sign = "s" if source.signed else "u"
        if op in ("min", "max"):
            return self.intrinsic(sign + op, type, *args)
        if op.startswith("dot."):
            return self._dot(op, type, *args)
        if op == "mulhi":
            return self._high_product(source, type, *args)
        if op == "pow":
            return self._power(source, type, *args)
        if op == "neg":
            op, args = "sub", [self.constant(0, source), *args]
        elif op == "not":
            op, args = "xor", [*args, self.constant(-1, source)]
        name = {"shr": "ashr" if source.signed else "lshr", "quotient": f"{sign}div"}.get(op, op)
        return self.f.let(f"{name} {type} {args[0]}, {args[1]}")

    def _high_product(self, source: Type, type: str, a: str, b: str) -> str:
        """The upper half of an unsigned product. No vector multiplies to 128 bits."""
        let = self.f.let
        if source.bits < 64 or not self.lanes:
            element = f"i{2 * source.bits}"
            wide = vector_of(element, self.lanes)
            a, b = (let(f"zext {type} {x} to {wide}") for x in (a, b))
            shift = f"splat ({element} {source.bits})" if self.lanes else source.bits
            high = let(f"lshr {wide} {let(f'mul {wide} {a}, {b}')}, {shift}")
            return let(f"trunc {wide} {high} to {type}")

        def halves(x: str) -> tuple[str, str]:
            low = let(f"and {type} {x}, {self.constant(0xFFFFFFFF, source)}")
            return low, let(f"lshr {type} {x}, {self.constant(32, source)}")

        def product(x: str, y: str, plus: str = "zeroinitializer") -> str:
            return let(f"add {type} {let(f'mul {type} {x}, {y}')}, {plus}")

        (a_low, a_high), (b_low, b_high) = halves(a), halves(b)
        middle, carry = halves(product(a_high, b_low, halves(product(a_low, b_low))[1]))
        more = halves(product(a_low, b_high, middle))[1]
        return let(f"add {type} {product(a_high, b_high, carry)}, {more}")

    def _dot(self, op: str, type: str, total: str, a: str, b: str) -> str:
        let, lanes = self.f.let, self.lanes
        if op == "dot.i16.i16":  # LLVM makes this one multiply-add of pairs, where there is one.
            pairs, wide = vector_of("i16", 2 * lanes), vector_of("i32", 2 * lanes)
            a, b = (
                let(f"sext {pairs} {let(f'bitcast {type} {x} to {pairs}')} to {wide}")
                for x in (a, b)
            )
            products = let(f"mul {wide} {a}, {b}")
            even, odd = (self.shuffle(wide, products, range(k, 2 * lanes, 2)) for k in (0, 1))
            return let(f"add {type} {total}, {let(f'add {type} {even}, {odd}')}")
        name, octets = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", vector_of("i8", 4 * lanes)
        if not self.f.module.target.is_x86:
            name = f"llvm.aarch64.neon.{'s' if op == 'dot.i8.i8' else 'u'}dot.v4i32.v16i8"
        factors = (b, a) if op == "dot.i8.u8" else (a, b)  # On x86 the unsigned one comes first.
        operands = [(octets, let(f"bitcast {type} {x} to {octets}")) for x in factors]
        return self.f.call(type, name, (type, total), *operands)

    def _power(self, source: Type, type: str, base: str, exponent: str) -> str:
        name, zero, one = (
            f"power.{mangled(type)}",
            self.constant(0, source),
            self.constant(1, source),
        )
        bits = f"i{source.bits * max(self.lanes, 1)}"
        self.f.module.definitions[
            name
        ] = f"""define internal {type} @{name}({type} %x, {type} %n) #0 {{
entry:
  br label %loop
loop:
  %base = phi {type} [%x, %entry], [%squared, %loop]
  %rest = phi {type} [%n, %entry], [%halved, %loop]
  %product = phi {type} [{one}, %entry], [%result, %loop]
  %odd = trunc {type} %rest to {self.predicate_type}
  %factor = select {self.predicate_type} %odd, {type} %base, {type} {one}
  %result = mul {type} %product, %factor
  %squared = mul {type} %base, %base
  %halved = lshr {type} %rest, {one}
  %all = bitcast {type} %halved to {bits}
  %more = icmp ne {bits} %all, 0
  br i1 %more, label %loop, label %done
done:
  ret {type} %result
}}
"""
        if source.signed:
            exponent = self.intrinsic("smax", type, exponent, zero)
        return self.f.call(type, name, (type, base), (type, exponent))

    def exactly(self, expr: Expr, args: list[str]) -> str:
        """The slow form of an operation whose usual form fails for some hard values."""
        if expr.op != "saturate":
            return self._library_call(expr.op.removeprefix("library."), expr.type, args)
        source, to = self.type(expr.args[-1].type), self.type(expr.type)
        name = f"llvm.fptosi.sat.{mangled(to)}.{mangled(source)}"
        return self.f.call(to, name, (source, args[0]))

    def _library_call(self, function: str, source: Type, args: list[str]) -> str:
        """The C library's function on each lane, out of line so that its callers stay small."""
        type = self.type(source)
        name, parameters = (
            f"slow.{function}.{mangled(type)}",
            [f"{type} %{p}" for p in "xy"[: len(args)]],
        )
        work = f"frem {type} %x, %y"
        if function != "fmod":
            intrinsic = f"llvm.{function}.{mangled(type)}"
            self.f.module.definitions[intrinsic] = f"declare {type} @{intrinsic}({type})"
            work = f"call {type} @{intrinsic}({type} %x)"
        self.f.module.definitions[name] = (
            f"define internal {type} @{name}({', '.join(parameters)}) #0 {{\n"
            f"  %result = {work}\n  ret {type} %result\n}}\n"
        )
        return self.f.call(type, name, *((type, arg) for arg in args))

    def _convert(self, op: str, value: str, source: Type, to: Type) -> str:
        let, old, new = self.f.let, self.type(source), self.type(to)
        half = vector_of("half", self.lanes)
        if old == new:
            return value
        if op == "bitcast":
            name = op
        elif source is F16:
            return let(f"fpext {half} {let(f'bitcast {old} {value} to {half}')} to {new}")
        elif to is F16:
            return let(f"bitcast {half} {let(f'fptrunc {old} {value} to {half}')} to {new}")
        elif source.is_float and to.is_float:
            name = "fpext" if to.bits > source.bits else "fptrunc"
        elif source.is_float:
            name = "fptosi" if to.signed else "fptoui"
        elif to.is_float:
            name = "sitofp" if source.signed else "uitofp"
        else:
            name = "trunc" if to.bits < source.bits else "sext" if source.signed else "zext"
        return let(f"{name} {old} {value} to {new}")
