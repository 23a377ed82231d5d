"""A Numba pipeline that generates no machine code for helpers that only compiled code calls.

By default, Numba optimises each function together with all its callees, and generates machine code for it. A helper at
call depth 5 is thus optimised six times, although only the last result runs. Skipping the others saves a fifth to a
third of the compile time.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class HelperCompiler(Compiler):  # type: ignore[misc]
    """A `pipeline_class` for `numba.njit`. Python must never call what it compiles."""

    def define_pipelines(self) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Holds a function as LLVM IR, which its callers link in."""

    def _optimize_final_module(self) -> None:
        """Do nothing: the entry point that links this module optimises it."""

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        """A stub. Numba uses it only to pass the addresses of Python objects to the machine code."""
        return SimpleNamespace(set_env=lambda name, environment: None)
