"""Conversion between nested tuples of arrays and flat mappings of named arrays. Restoring runs no code.

An array's name is the path of its fields, such as "log/progress/steps". To rename a field in Python, declare its
stored name with `stored_as`, and stored files need no migration.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from dynaplan.core.arrays import Array, Arrays

_stored_names: dict[Any, dict[str, str]] = {}


def stored_as[Type](**stored_names: str) -> Callable[[Type], Type]:
    """Return a decorator of a NamedTuple or a record dtype. Each keyword is a field, and its value the stored name."""

    def register_type(record_type: Type) -> Type:
        _stored_names[record_type] = stored_names
        if unknown_fields := stored_names.keys() - get_stored_names(record_type).keys():
            raise ValueError(f"{record_type} has no fields {sorted(unknown_fields)}")
        return record_type

    return register_type


def get_stored_names(record_type: Any) -> dict[str, str]:
    """Return the stored name of each field of a NamedTuple class or a record dtype, in the order of the fields."""
    field_names = record_type.names if isinstance(record_type, np.dtype) else record_type._fields
    declared_names = _stored_names.get(record_type, {})
    return {name: declared_names.get(name, name) for name in field_names or ()}


def flatten_arrays(tree: Any, prefix: str = "") -> Arrays:
    """Return every array and number in `tree`, keyed by `prefix` plus its path. Records are split by field."""
    return dict(_iterate_leaves(tree, prefix))


def unflatten_arrays[Tree](template: Tree, arrays: Mapping[str, Array], prefix: str = "") -> Tree:
    """Invert `flatten_arrays`: return a tree with the structure of `template` and the shapes and values of `arrays`."""
    if template is None:
        return template
    value: Any
    if isinstance(template, tuple):
        children = [unflatten_arrays(child, arrays, f"{prefix}{name}/") for name, child in _iterate_children(template)]
        value = type(template)(*children) if hasattr(template, "_fields") else tuple(children)
    elif isinstance(template, np.ndarray | np.void) and template.dtype.names:
        columns = {name: arrays[prefix + stored_name] for name, stored_name in get_stored_names(template.dtype).items()}
        value = np.zeros(columns[template.dtype.names[0]].shape, template.dtype)
        for name, column in columns.items():
            value[name] = column
        value = value.reshape(1)[0] if isinstance(template, np.void) else value
    else:
        value = np.array(arrays[prefix.rstrip("/")])
        value = value.item() if isinstance(template, int | float) else value
    return value  # type: ignore[no-any-return]


def add_prefix(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def select_prefix(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    """Return the entries of `arrays` whose names start with `prefix`, with that prefix removed."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _iterate_children(tree: tuple[Any, ...]) -> Iterator[tuple[Any, Any]]:
    names = get_stored_names(type(tree)).values() if hasattr(tree, "_fields") else range(len(tree))
    return zip(names, tree, strict=True)


def _iterate_leaves(tree: Any, prefix: str) -> Iterator[tuple[str, Array]]:
    if isinstance(tree, tuple):
        for name, child in _iterate_children(tree):
            yield from _iterate_leaves(child, f"{prefix}{name}/")
    elif isinstance(tree, np.ndarray | np.void) and tree.dtype.names:
        for name, stored_name in get_stored_names(tree.dtype).items():
            yield prefix + stored_name, np.array(tree[name])
    elif tree is not None:
        yield prefix.rstrip("/"), np.array(tree)
