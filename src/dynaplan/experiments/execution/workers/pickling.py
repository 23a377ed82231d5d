"""An extension of cloudpickle for user code with deferred annotations or lazy imports, and for datasets."""

import dataclasses
import io
import marshal
import types
import typing
from collections import deque
from typing import Any

import cloudpickle

from dynaplan.user_code.fingerprints import find_used_globals
from dynaplan.user_code.lazy_imports import get_import_name, is_lazy_import, make_lazy_import
from dynaplan.worlds.datasets.dataset import Dataset

MAX_CACHED_DATASETS = 2
_received_datasets: deque[Dataset] = deque(maxlen=MAX_CACHED_DATASETS)


class DatasetNotReceivedError(LookupError):
    """A task refers to a dataset that this worker does not hold. It must be sent again with `includes_datasets`."""


def pickle_task(task: Any, includes_datasets: bool = False) -> bytes:
    """Return `task` as bytes for `cloudpickle.loads`.

    A dataset is pickled as its digest, unless `includes_datasets` is true. A worker keeps the last ones that it got.
    """
    buffer = io.BytesIO()
    pickler = _TaskPickler(buffer)
    pickler.includes_datasets = includes_datasets
    pickler.dump(task)
    return buffer.getvalue()


def _receive_dataset(digest: str, fields: dict[str, Any] | None) -> Dataset:
    for dataset in list(_received_datasets):
        if dataset.content_digest == digest:
            return dataset
    if fields is None:
        raise DatasetNotReceivedError(digest)
    _received_datasets.append(dataset := Dataset(**fields))
    return dataset


class _TaskPickler(cloudpickle.Pickler):  # type: ignore[misc]
    includes_datasets: bool

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Dataset:
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return _receive_dataset, (value.content_digest, fields if self.includes_datasets else None)
        if is_lazy_import(value):  # its import failed here, and raises on the worker only if it is used
            return make_lazy_import, (get_import_name(value),)
        if isinstance(value, typing.ForwardRef):  # it references all globals of its defining module
            return _make_forward_reference, (value.__forward_arg__,)
        if isinstance(value, typing.TypeVar) and not _can_evaluate(value, "__bound__", "__constraints__"):
            return typing.TypeVar, (value.__name__,)
        if isinstance(value, typing.TypeAliasType) and value.__module__ == "__main__":  # it is pickled by name
            return _make_forward_reference, (value.__name__,)
        if isinstance(value, types.CodeType):  # cloudpickle 3.1.3 drops `co_filename`, which error messages name
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, types.FunctionType):
            return self._reduce_function(value)
        return super().reducer_override(value)

    def _reduce_function(self, function: types.FunctionType) -> Any:
        try:
            if super().reducer_override(function) is NotImplemented:
                return NotImplemented  # it is pickled by name
        except Exception:
            if _can_evaluate(function, "__annotations__"):
                raise
            function = _copy_without_annotations(function)
        find_used_globals(function)  # resolves lazy imports, so that cloudpickle also finds their submodules
        return super().reducer_override(function)


def _make_forward_reference(expression: str) -> typing.ForwardRef:
    return typing.ForwardRef(expression)


def _can_evaluate(value: Any, *attribute_names: str) -> bool:
    try:
        for name in attribute_names:
            getattr(value, name)
    except Exception:
        return False
    return True


def _copy_without_annotations(function: types.FunctionType) -> types.FunctionType:
    copy = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    for name in ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__dict__"):
        setattr(copy, name, getattr(function, name))
    return copy
