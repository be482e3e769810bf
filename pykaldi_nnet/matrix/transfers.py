"""Bringing results to the host, with one wait for many arrays."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from pykaldi_nnet.matrix.device import Array, all_finite, namespace


def fetch(arrays: Sequence[Array]) -> list[Array]:
    """Each array on the host. From a GPU they come through pinned memory."""
    if not arrays or (xp := namespace(arrays[0])) is np:
        return list(arrays)
    copies = []
    for array in arrays:
        memory = xp.cuda.alloc_pinned_memory(max(array.nbytes, 1))
        copies.append(copy := np.ndarray(array.shape, array.dtype, memory))
        if array.size:
            array.get(out=copy, blocking=False)  # type: ignore[attr-defined]
    xp.cuda.get_current_stream().synchronize()
    return copies


def fetch_checked(arrays: Iterable[Array]) -> Iterator[tuple[Array, bool]]:
    """Each array on the host, and whether it is free of NaN and infinity."""
    waiting: list[Array] = []
    for array in arrays:
        if (xp := namespace(array)) is np:
            yield array, all_finite(array)
        else:
            waiting += array, xp.isfinite(array).all()
    fetched = fetch(waiting)
    yield from zip(fetched[::2], map(bool, fetched[1::2]), strict=True)
