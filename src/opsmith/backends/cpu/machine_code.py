"""LLVM text to an object file, through llvmlite. Only a cache miss imports this."""

from __future__ import annotations

import os
from functools import cache
from typing import Any

from llvmlite import binding as llvm

from ...forks import COMPILER_LOCK
from .llvm_text import quoted
from .target import Target


@cache
def _machine(triple: str, cpu: str, feature: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=feature and f"+{feature}", opt=2, reloc="pic", codemodel="small"
    )


def _optimised(text: str, machine: Any, context: Any) -> Any:
    """The text is already vector code with its invariants hoisted, so LLVM need only tidy it."""
    module = llvm.parse_assembly(text, context)
    module.data_layout = str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_simplify_cfg_pass()
    passes.add_sroa_pass()
    passes.add_dead_code_elimination_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
    return module


def translate(text: str, target: Target, output: str) -> Any:
    """`output` is "object" for bytes, or for text "llvm", "asm" or "annotated" assembly."""
    with COMPILER_LOCK:
        machine = _machine(target.triple, target.cpu, target.feature)
        machine.set_asm_verbosity(output == "annotated")
        with _optimised(text, machine, llvm.create_context()) as module:
            if output == "llvm":
                return str(module)
            if output == "object":
                return machine.emit_object(module)
            # Its comments hold file names, which llvmlite's emit_assembly would take for UTF-8.
            return os.fsdecode(machine._emit_to_memory(module, use_object=False))


def assemble(assembly: str, host: Target) -> bytes:
    with COMPILER_LOCK:
        llvm.initialize_native_asmparser()
    text = f'target triple = "{host.triple}"\nmodule asm {quoted(assembly)}'
    return bytes(translate(text, host, "object"))


def link_and_translate(texts: list[str], internal: list[str], target: Target) -> bytes:
    """One object file from several modules. The functions named in `internal` stay inside it."""
    with COMPILER_LOCK:
        machine, context = (
            _machine(target.triple, target.cpu, target.feature),
            llvm.create_context(),
        )
        with _optimised(texts[0], machine, context) as module:
            for text in texts[1:]:
                module.link_in(_optimised(text, machine, context))
            for name in internal:
                module.get_function(name).linkage = "internal"
            return bytes(machine.emit_object(module))
