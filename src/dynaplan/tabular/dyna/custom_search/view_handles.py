"""The handles passed to a custom search control, which expose only the methods of `SearchView`.

The search control therefore cannot access the agent's arrays, and every index that it passes is bounds-checked.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numba
from numba.core import cgutils
from numba.extending import intrinsic, models, overload_method, register_model

from dynaplan.core.errors import format_suggestion
from dynaplan.core.jit import Box, jit_inline
from dynaplan.tabular.dyna.custom_search.search_view import SearchView

VIEW_METHODS = {
    name: jit_inline(method)
    for name, method in vars(SearchView).items()
    if inspect.isfunction(method) and not name.startswith("_")
}


class PythonViewHandle:
    """The handle for a search control in pure Python. Each method is compiled on first use."""

    def __init__(self, box: Box[SearchView]) -> None:
        self._box = box

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in VIEW_METHODS:
            raise AttributeError(f"The search view has no method '{name}'. {format_suggestion(name, VIEW_METHODS)}")
        return functools.partial(_compile_method(name), self._box)


@functools.cache
def _compile_method(name: str) -> Any:
    method = VIEW_METHODS[name]
    return numba.njit(lambda box, *arguments: method(box.content, *arguments))


class ViewHandleType(numba.types.Type):  # type: ignore[misc]
    """The Numba type of the handle for a compiled search control: a raw pointer to the view.

    Passing the view itself would update the reference counts of about thirty arrays at every call.
    """

    def __init__(self, view_type: Any) -> None:
        self.view_type = view_type
        super().__init__("SearchView")

    @property
    def key(self) -> Any:
        return self.view_type


register_model(ViewHandleType)(models.OpaqueModel)


@intrinsic  # type: ignore[untyped-decorator]
def make_compiled_handle(typing_context: Any, view_type: Any) -> Any:
    """Return a handle to the view. It points into the caller's stack frame, so it is valid until the caller returns."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, arguments[0]), cgutils.voidptr_t)

    return ViewHandleType(view_type)(view_type), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def _dereference_handle(typing_context: Any, handle_type: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer_type = context.get_value_type(handle_type.view_type).as_pointer()
        return builder.load(builder.bitcast(arguments[0], pointer_type))

    return handle_type.view_type(handle_type), generate_code


def _register_handle_method(name: str, method: Callable[..., Any]) -> None:
    def make_implementation(handle: Any, *arguments: Any) -> Any:
        def call_method(handle: Any, *arguments: Any) -> Any:
            return method(_dereference_handle(handle), *arguments)

        return call_method

    # `_dereference_handle` acquires no references, so these methods must not release any.
    options = {"_nrt": False, "forceinline": True}
    overload_method(ViewHandleType, name, jit_options=options)(make_implementation)


for _name, _method in VIEW_METHODS.items():
    _register_handle_method(_name, _method)
