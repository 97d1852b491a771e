"""Takes a caller's array as it is now, so that a later write to it changes no model."""

from typing import Any


def snapshot(data: Any) -> Any:
    """Return data as an array that nobody else can write to. A read-only one is not copied."""
    import numpy as np

    array = np.asarray(data)
    if isinstance(data, list | tuple | int | float) or not _may_change(array):
        return array
    return array.copy()


def _may_change(array: Any) -> bool:
    """Return whether an array is writable, or is a view of something that is."""
    import numpy as np

    owner = array
    while True:
        if isinstance(owner, np.ndarray):
            if owner.flags.writeable:
                return True
            owner = owner.base
        elif isinstance(owner, memoryview):
            owner = owner.obj
        else:
            try:
                return owner is not None and not memoryview(owner).readonly
            except TypeError:  # an owner that does not say, as behind DLPack
                return True
