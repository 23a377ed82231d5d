"""The entry points of Dyna with a custom search control: a user function that selects each backup."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError
from numba.extending import is_jitted

from dynaplan.core.arrays import make_record
from dynaplan.core.errors import InputError
from dynaplan.core.jit import Box, jit_entry_point, jit_inline, mask_sign_bit
from dynaplan.core.transition import Transition
from dynaplan.tabular.adapter.calls import EntryPoints
from dynaplan.tabular.adapter.driver import (
    REQUEST_ACT,
    REQUEST_IS_LAST,
    REQUEST_IS_RANDOM,
    REQUEST_LEARN,
    make_request_handler,
    make_segment_runner,
    seed_numba,
)
from dynaplan.tabular.containers.resizing import double_capacity
from dynaplan.tabular.dyna import acting, updates
from dynaplan.tabular.dyna.custom_search.search_view import SEARCH_HISTORY_DTYPE, SearchView, can_back_up
from dynaplan.tabular.dyna.custom_search.view_handles import PythonViewHandle, ViewHandleType, make_compiled_handle
from dynaplan.tabular.dyna.learning.direct_updates import update_models
from dynaplan.tabular.dyna.planning.backups import back_up_choice
from dynaplan.tabular.dyna.state import TabularDynaState, get_backup_budget
from dynaplan.tabular.dyna.tables import DynaTables
from dynaplan.user_code.references import resolve_reference

SearchControlFunction = Callable[[Any], tuple[int, int]]
_RETURN_TYPE_MESSAGE = "search_control must return (state, choice) as two integers, or (-1, -1) to skip a backup."


def make_custom_search(dyna_state: TabularDynaState, search_control: Any, seed: int) -> tuple[DynaTables, EntryPoints]:
    """Return the tables and entry points for `search_control`, which is a function or a "module:function" string."""
    select_backup = resolve_reference(search_control, "search_control")
    view = SearchView(dyna_state, np.zeros(len(dyna_state.max_values)), make_record(SEARCH_HISTORY_DTYPE))
    tables = DynaTables(view, lambda view: view._replace(notes=double_capacity(view.notes)))
    if not is_jitted(select_backup):
        return tables, EntryPoints(functools.partial(_handle_request_in_python, select_backup), run_segment=None)
    seed_numba(seed)
    return tables, _compile_entry_points(select_backup, numba.typeof(view))


@jit_inline
def _select_action(view: SearchView, state: int) -> int:
    return acting.act(view.dyna_state, state)


@jit_inline
def _learn_from_step(view: SearchView, transition: Transition) -> int:
    """Run all of Dyna's `learn` except planning. Return the number of backups that the search control must select."""
    update_models(view.dyna_state, transition)
    if not updates.should_update_values(view.dyna_state, transition):
        return 0
    updates.update_values(view.dyna_state, transition)
    history = view.history
    history.state = history.chosen_state = transition.observation
    history.action = history.chosen_choice = transition.action
    history.next_state = transition.next_observation
    return get_backup_budget(view.dyna_state)


@jit_inline
def _back_up_chosen(view: SearchView, state: int, choice: int) -> None:
    """Back up `choice` in `state` if `can_back_up`, and record the selection in either case."""
    if can_back_up(view.dyna_state, state, choice):
        back_up_choice(
            view.dyna_state, mask_sign_bit(state), mask_sign_bit(choice), view.dyna_state.hyperparameters.step_size
        )
    view.history.chosen_state, view.history.chosen_choice = state, choice


# A Numba search control is compiled into the agent's loop.


@functools.lru_cache(maxsize=8)
def _compile_entry_points(user_function: Any, view_type: Any) -> EntryPoints:
    select_backup = _recompile_with_checks(user_function, view_type)

    @jit_inline
    def learn(view: SearchView, transition: Transition) -> None:
        handle = make_compiled_handle(view)
        for _ in range(_learn_from_step(view, transition)):
            state, choice = select_backup(handle)
            _back_up_chosen(view, int(np.int64(state)), int(np.int64(choice)))

    handle_view_request = make_request_handler(_select_action, learn)

    def handle_request(
        box: Box[SearchView], state: int, action: int, reward: float, discount: float, next_state: int, request: int
    ) -> int:
        return handle_view_request(box.content, state, action, reward, discount, next_state, request)

    # The key of the disk cache does not cover `user_function`, so these functions are not cached.
    njit = functools.partial(numba.njit, nogil=True, error_model="numpy")
    return EntryPoints(njit(handle_request), make_segment_runner(_select_action, learn, njit(_nrt=False)))


def _recompile_with_checks(user_function: Any, view_type: Any) -> SearchControlFunction:
    """Return `user_function` recompiled with forced inlining and bounds checks, after validating its return type."""
    jit_options = user_function.targetoptions | {"boundscheck": True, "forceinline": True, "_nrt": True}
    jit_options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    checked_function = numba.jit(user_function.py_func, locals=user_function.locals, **jit_options)
    try:
        checked_function.compile((ViewHandleType(view_type),))
    except NumbaError as error:
        raise InputError(f"search_control: Numba cannot compile {user_function.__name__}. {error}") from None

    return_type = checked_function.nopython_signatures[0].return_type
    is_pair = isinstance(return_type, numba.types.BaseTuple) and len(return_type) == 2
    if not (is_pair and all(isinstance(element, numba.types.Integer) for element in return_type)):
        raise InputError(f"{_RETURN_TYPE_MESSAGE} {user_function.__name__} returns {return_type}.")
    return checked_function  # type: ignore[no-any-return]


# A Python search control is called between compiled entry points.


def _handle_request_in_python(
    select_backup: SearchControlFunction,
    box: Box[SearchView],
    state: int,
    action: int,
    reward: float,
    discount: float,
    next_state: int,
    request: int,
) -> int:
    if request & REQUEST_LEARN:
        handle = PythonViewHandle(box)
        is_last, is_random = bool(request & REQUEST_IS_LAST), bool(request & REQUEST_IS_RANDOM)
        for _ in range(_learn_boxed(box, state, action, reward, discount, next_state, is_last, is_random)):
            _back_up_boxed(box, *_validate_pair(select_backup(handle)))
    return _act_boxed(box, next_state) if request & REQUEST_ACT else 0


def _validate_pair(result: Any) -> tuple[int, int]:
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not (is_pair and all(isinstance(element, int | np.integer) for element in result)):
        raise InputError(f"{_RETURN_TYPE_MESSAGE} It returned {result!r}.")
    return int(result[0]), int(result[1])


@jit_entry_point
def _learn_boxed(
    box: Box[SearchView],
    state: int,
    action: int,
    reward: float,
    discount: float,
    next_state: int,
    is_last: bool,
    is_random: bool,
) -> int:
    return _learn_from_step(
        box.content, Transition(state, action, reward, discount, next_state, is_last, is_random, None)
    )


@jit_entry_point
def _back_up_boxed(box: Box[SearchView], state: int, choice: int) -> None:
    _back_up_chosen(box.content, state, choice)


@jit_entry_point
def _act_boxed(box: Box[SearchView], state: int) -> int:
    return _select_action(box.content, state)
