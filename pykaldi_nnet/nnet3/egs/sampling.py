"""Random orders and random subsets of a stream that comes in batches."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def permuted(items: list[T], rng: "np.random.Generator") -> list[T]:
    return [items[place] for place in rng.permutation(len(items)).tolist()]


def shuffled(
    batches: Iterable[list[T]], rng: "np.random.Generator", buffer_size: int = 0
) -> Iterator[list[T]]:
    """With a buffer, each item takes a random slot and pushes out the one that held it."""
    if not buffer_size:
        yield permuted(list(chain.from_iterable(batches)), rng)
        return
    slots: dict[int, T] = {}
    for items in batches:
        evicted = []
        for slot, item in zip(
            rng.integers(buffer_size, size=len(items)).tolist(), items, strict=True
        ):
            if slot in slots:
                evicted.append(slots[slot])
            slots[slot] = item
        yield evicted
    yield [slots[slot] for slot in sorted(slots)]


def subset(
    batches: Iterable[list[T]], size: int, rng: "np.random.Generator"
) -> tuple[list[T], int]:
    """A uniform sample in its original order, and the number of items that it was drawn from."""
    kept: dict[int, tuple[int, T]] = {}
    seen = 0
    for items in batches:
        numbers = np.arange(seen, seen + len(items))
        slots = np.where(numbers < size, numbers, rng.integers(numbers + 1))
        for place in np.flatnonzero(slots < size).tolist():
            kept[int(slots[place])] = seen + place, items[place]
        seen += len(items)
    return [item for _, item in sorted(kept.values(), key=lambda pair: pair[0])], seen


def repeated(items: list[T], times: float, rng: "np.random.Generator") -> list[T]:
    """Each item `times` times on average: that number rounded down or up, at random."""
    if times == 1:
        return items
    counts = (times + rng.random(len(items))).astype(np.intp)
    return [items[place] for place in np.repeat(np.arange(len(items)), counts).tolist()]


def dealt(
    items: list[T], hands: int, first: int, rng: "np.random.Generator | None"
) -> list[list[T]]:
    """Share the items out: at random, or without a generator in turn, starting with `first`."""
    if rng is None:
        return [items[(hand - first) % hands :: hands] for hand in range(hands)]
    shares: list[list[T]] = [[] for _ in range(hands)]
    for hand, item in zip(rng.integers(hands, size=len(items)).tolist(), items, strict=True):
        shares[hand].append(item)
    return shares
