from typing import NamedTuple

import numpy as np
import pytest

from dynaplan.core import saving


def test_renamed_fields_are_saved_and_restored_under_their_stored_names():
    counter_dtype = saving.stored_as(visit_count="visits")(np.dtype([("visit_count", "i8"), ("mean", "f8")]))

    @saving.stored_as(counters="notes")
    class CounterState(NamedTuple):
        counters: np.ndarray
        step: int

    arrays = saving.flatten_arrays(CounterState(np.array([(3, 0.5)], counter_dtype), 7))
    assert list(arrays) == ["notes/visits", "notes/mean", "step"]
    restored = saving.unflatten_arrays(CounterState(np.zeros(0, counter_dtype), 0), arrays)
    assert (restored.counters["visit_count"].tolist(), restored.step) == ([3], 7)


def test_stored_as_rejects_an_unknown_field():
    with pytest.raises(ValueError, match=r"no fields.*total"):
        saving.stored_as(total="sum")(np.dtype([("count_of_rows", "i8")]))
