"""Running a function in a short-lived process, so that the driver never holds a base model."""

from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from typing import TypeVar

from joblib.externals.loky import ProcessPoolExecutor

from data.errors import MachineError

_Result = TypeVar("_Result")


def in_own_process(function: Callable[[], _Result]) -> _Result:
    """Call `function` there, and return its result or raise its error. All three must pickle."""
    with ProcessPoolExecutor(max_workers=1) as pool:
        try:
            result: _Result = pool.submit(function).result()
        except BrokenExecutor as error:
            raise MachineError(
                "The process that ran a pretrained model died. Check this machine's free memory."
            ) from error
    return result
