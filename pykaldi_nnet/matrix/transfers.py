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


def fetch_checked(arrays: Iterable[Array], on_host: bool = True) -> Iterator[tuple[Array, bool]]:
    """Each array, on the host if that is wanted, and whether it is free of NaN and infinity."""
    waiting, verdicts = [], []
    for array in arrays:
        if (xp := namespace(array)) is np:
            yield array, all_finite(array)
        else:
            waiting.append(array)
            verdicts.append(xp.isfinite(array).all())
    fetched = fetch(verdicts + waiting * on_host)
    results = fetched[len(verdicts) :] if on_host else waiting
    yield from zip(results, map(bool, fetched), strict=False)
