"""Row blocks that live in this process or on a cluster, behind one small interface."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from dfda.engine.calls import Call, gather, is_future, leaves, needs_dask, run_on_threads, start
from dfda.numerics.arrays import like, namespace, same_kind, to_host

FAN_IN = 4


class Blocks:
    """A sequence of blocks. Each is a value, a future, or a call that makes it when it is needed.

    Work runs on `client` if there is one. Tasks can run twice, so no function may change its arguments.
    """

    def __init__(self, parts: Iterable[Any], client: Any = None) -> None:
        self.parts, self.client = list(parts), client

    def __len__(self) -> int:
        return len(self.parts)

    @property
    def lazy(self) -> bool:
        return any(isinstance(part, Call) for part in self.parts)

    def map(self, function: Callable[..., Any], *arguments: Any) -> "Blocks":
        """Lazily call `function(block, *arguments)`; an argument that is `Blocks` gives its matching block."""
        columns = [item.parts if isinstance(item, Blocks) else [item] * len(self) for item in (self, *arguments)]
        clients = (item.client for item in (self, *arguments) if isinstance(item, Blocks) and item.client)
        return Blocks((Call(function, *row) for row in zip(*columns, strict=True)), next(clients, None))

    def persist(self) -> "Blocks":
        """Make the blocks and keep them where they were made."""
        return Blocks(start(self.parts, self.client), self.client)

    def beside(self, other: "Blocks") -> "Blocks":
        """Make the blocks, and keep them in this process if `other` is here."""
        return self.persist() if other.client else Blocks(self.compute())

    def without_history(self) -> "Blocks":
        """The same blocks, sent anew one by one, so that the scheduler may forget the tasks that made them."""
        if self.client is None:
            return self
        values = (Blocks([part], self.client).compute() for part in self.parts)
        return Blocks((start(value, self.client)[0] for value in values), self.client)

    def shared(self) -> "Blocks":
        """Prepare for use by several calls of one run. Dask shares results by itself; plain threads do not."""
        return self if self.client or needs_dask(self.parts) else self.persist()

    def compute(self) -> list[Any]:
        """The blocks, in this process. From a cluster they come as host arrays: the client may have no GPU."""
        if self.client is None:
            return self.persist().parts
        return gather(start([_ending_on_host(part) for part in self.parts], self.client), self.client)

    def reduce(self, combine: Callable[[Any, Any], Any]) -> Any:
        """Fold the blocks in order, holding only a few at a time."""
        if self.client is None and not needs_dask(self.parts):
            return functools.reduce(combine, run_on_threads(self.parts))
        return Blocks([folded(self.parts, combine)], self.client).compute()[0]

    def sum(self) -> Any:
        """Add up arrays, or tuples of arrays."""
        return self.reduce(add)

    def shuffle(self, keys: "Blocks", count: int, workers: Sequence[str] = ()) -> "Blocks":
        """Deal all rows into `count` persisted blocks, in the order of their `keys`, which lie in [0, 1).

        A block is an array or a tuple of arrays. The new blocks go to `workers` in turn.
        """
        dealt = self.map(_deal, keys, count).persist()
        places = itertools.cycle(workers or [None])
        hands = ([Call(operator.getitem, part, i) for part in dealt.parts] for i in range(count))
        return Blocks((Call(_collect, *hand, worker=next(places)) for hand in hands), dealt.client).persist()

    def lost(self) -> bool:
        """Whether some blocks were on a cluster that is gone."""
        futures = filter(is_future, leaves(self.parts))
        return any(future.client.status != "running" or future.cancelled() for future in futures)


def folded(nodes: Sequence[Any], combine: Callable[[Any, Any], Any]) -> Any:
    """A tree of calls that folds the nodes in order."""
    while len(nodes) > 1:
        nodes = [Call(_combine, combine, *nodes[i : i + FAN_IN]) for i in range(0, len(nodes), FAN_IN)]
    return nodes[0]


def add(a: Any, b: Any) -> Any:
    return same_kind(a, list(map(add, a, b))) if isinstance(a, tuple | list) else a + b


def concatenate(*blocks: Any) -> Any:
    """Join arrays, or tuples of arrays, by rows."""
    if len(blocks) == 1:
        return blocks[0]
    if isinstance(blocks[0], tuple):
        return same_kind(blocks[0], [concatenate(*column) for column in zip(*blocks, strict=True)])
    return namespace(blocks[0]).concatenate(blocks)


def take(block: Any, rows: np.ndarray) -> Any:
    """Some rows, by number, of an array or of a tuple of arrays."""
    if isinstance(block, tuple):
        return same_kind(block, [take(item, rows) for item in block])
    return block.take(like(rows, block), axis=0)


def _combine(combine: Callable[[Any, Any], Any], *values: Any) -> Any:
    return functools.reduce(combine, values)


def _deal(block: Any, keys: np.ndarray, count: int) -> list[tuple[np.ndarray, Any]]:
    hand = (keys * count).astype(np.int32)
    return [take((keys, block), np.flatnonzero(hand == i)) for i in range(count)]


def _collect(*cards: tuple[np.ndarray, Any]) -> Any:
    keys, block = concatenate(*cards)
    return take(block, np.argsort(keys))


def _ending_on_host(node: Any) -> Call:
    """The node with its result moved to the host, in the same task and under the same name."""
    if not isinstance(node, Call):
        return Call(to_host, node)
    call = Call(_call_on_host, node.function, *node.arguments, worker=node.worker)
    call.name = node.name
    return call


def _call_on_host(function: Callable[..., Any], *arguments: Any) -> Any:
    return to_host(function(*arguments))
