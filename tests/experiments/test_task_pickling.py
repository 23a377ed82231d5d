import traceback

import cloudpickle
import pytest

from dynaplan.experiments.execution.workers.pickling import pickle_task


def test_function_pickled_by_value_keeps_its_file_name_in_tracebacks():
    def compute_inverses(values):
        return tuple(1 / value for value in values)  # a generator has a code object of its own

    restored_function = cloudpickle.loads(pickle_task(compute_inverses))
    assert restored_function([2]) == (0.5,)
    with pytest.raises(ZeroDivisionError) as error:
        restored_function([0])
    assert [frame.filename for frame in traceback.extract_tb(error.tb)] == [__file__] * 3
