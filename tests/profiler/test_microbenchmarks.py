"""The operators that measure the machine must do all the work that their rates count."""

import numpy as np
import pytest

from opsmith.profiler import microbenchmarks as micro

ROWS = np.zeros((2, 4096), np.int32)
ARGUMENTS = {
    "arithmetic": ("divisions", 2, 9, 0.5),
    "ticks": (2, 9, 1, 1),
    "regions": (2, 9, 9, 1, 1),
    "read": (ROWS, 9),
    "copy_in_cache": (ROWS, ROWS.copy(), 9),
    "fill": (ROWS, 9),
    "by_lane": ("atomic", ROWS, ROWS.copy(), 9),
    "chase": (ROWS, np.zeros((2, 64), np.int64), 9),
    "scattered": (ROWS, ROWS, 9),
    "branches": (ROWS, 9),
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_every_task_has_a_thread_and_no_work_is_left_out(name):
    text = getattr(micro, name).explain(*ARGUMENTS[name])
    of_the_tasks = text.split("for task in ")[1].split("microbenchmarks.py")[0]
    assert "foreach gets the threads\n" in of_the_tasks
    assert "computed once" not in text
    assert "accumulates into" not in text
