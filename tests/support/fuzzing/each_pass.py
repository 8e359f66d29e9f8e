"""Runs an operator's IR in the interpreter after each pass, to name the pass that breaks it."""

import numpy as np

from opsmith.backends.gpu.schedule import launch_passes
from opsmith.compiler import driver
from opsmith.ir.evaluate import numpy_dtype
from opsmith.ir.interpreter import interpret, offsets_of
from opsmith.ir.printer import format_program
from opsmith.ir.verifier import verify
from opsmith.passes import run_passes


def _offsets(array):
    return offsets_of(array.shape, [stride // array.itemsize for stride in array.strides])


def _memory(array):
    values = array.ravel().tolist()
    parts = [(v.real, v.imag) if array.dtype.kind == "c" else (v,) for v in values]
    return dict(zip(_offsets(array), parts, strict=True))


def _fill(array, memory):
    parts = [memory[offset] for offset in _offsets(array)]
    values = [complex(*part) if array.dtype.kind == "c" else part[0] for part in parts]
    array[...] = np.array(values, array.dtype).reshape(array.shape)
    return array


def _call(program, arguments, outs):
    """Updates the arguments, and gives the results, as a call would."""
    tensors = [value for value in arguments if isinstance(value, np.ndarray)]
    memories = list(map(_memory, tensors))
    parameters = {leaf: sample.value for leaf, sample in program.samples.items()}
    sizes, outputs = interpret(program, parameters, memories)
    for buffer, tensor, memory in zip(program.arguments, tensors, memories, strict=True):
        if buffer.role == "mutable":
            _fill(tensor, memory)
    results, sizes = [], iter(sizes)
    for position, (buffer, rank) in enumerate(program.outputs):
        fresh = np.empty([next(sizes) for _ in range(rank)], numpy_dtype(buffer.type))
        results.append(_fill(outs[position] if outs else fresh, outputs[position]))
    return results


def check_each_pass(operator, arguments, compare, outs=None):
    """`compare(function)` asserts that a function does what the operator should, on `arguments`.

    The program is compiled for the present target, and no tensor may overlap a written one.
    """
    given = operator._arguments(tuple(arguments), {"out": outs}, runs=False)
    program = operator._specialise(given).program
    passes = driver.passes_for(given.target or driver.host_target())
    if given.target:
        passes += launch_passes(given.target)

    def steps():
        yield "the frontend"
        yield from (f"the pass `{name}`" for name in run_passes(program, passes))

    checked = None
    for step in steps():
        if checked == (checked := format_program(program)):
            continue
        try:
            verify(program, program.body)
            compare(lambda *copies: _call(program, copies, outs))
        except Exception as error:
            raise AssertionError(f"the program is first wrong after {step}") from error
