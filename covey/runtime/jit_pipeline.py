"""Numba's compiler pipeline, without the work whose result a kernel never runs.

These classes extend private classes of numba. tests/runtime/test_jit.py fails if those change.
"""

from typing import Any

from numba.core import codegen, compiler, errors, registry, types
from numba.core.typed_passes import NopythonRewrites


class _KernelLibrary(codegen.JITCodeLibrary):
    """The LLVM module of a kernel, in which the wrapper that unboxes Python arguments is not optimized."""

    def add_ir_module(self, ir_module: Any) -> None:
        if ir_module.name == "wrapper":
            for function in ir_module.functions:
                if function.name.startswith("_ZN7cpython"):
                    function.attributes.add("noinline")
                    function.attributes.add("optnone")
        super().add_ir_module(ir_module)

    def _optimize_functions(self, ll_module: Any) -> None:
        # The base class also builds a pass manager for each declaration, and there are dozens.
        ll_module.data_layout = self._codegen._data_layout
        for function in ll_module.functions:
            if not function.is_declaration:
                pass_manager, pass_builder = self._codegen._function_pass_manager()
                pass_manager.run(function, pass_builder)


class _InlineLibrary(_KernelLibrary):
    """The LLVM module of an inlined function. It is optimized and emitted only as a part of its callers."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        return self  # Numba calls only `set_env` on this.

    def set_env(self, env_name: str, env: Any) -> None:
        """Do nothing: without machine code, there is no variable to point to the Python environment."""


class _KernelCompiler(compiler.CompilerBase):
    _library_class: type[_KernelLibrary] = _KernelLibrary

    def define_pipelines(self) -> list[Any]:
        state: Any = self.state
        state.library = self._library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
        if not state.flags.nrt:
            # This pass fuses array expressions, which allocate.
            pipeline.passes = [entry for entry in pipeline.passes if entry[0] is not NopythonRewrites]
        return [pipeline]


class _InlineCompiler(_KernelCompiler):
    _library_class = _InlineLibrary


class KernelDispatcher(registry.CPUDispatcher):
    """A function that numba compiles, once for each tuple of argument types."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        pipeline_class = _InlineCompiler if options.get("forceinline") else _KernelCompiler
        super().__init__(function, targetoptions=options, pipeline_class=pipeline_class)

    def __reduce__(self) -> Any:
        # The cache of a generator pickles the functions that it calls, so store top-level ones by name.
        name = self.py_func.__qualname__
        return name if name.isidentifier() else super().__reduce__()

    def _compilation_chain_init_hook(self) -> None:
        """Do not search the installed packages for extensions of numba, since no kernel uses one."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Numba would compile a callee for a constant argument such as 0, and again for the variable that
        # starts as that constant. LLVM propagates constants itself.
        try:
            return super().get_call_template(tuple(map(types.unliteral, args)), kws)
        except errors.TypingError, errors.ForceLiteralArg:
            return super().get_call_template(args, kws)
