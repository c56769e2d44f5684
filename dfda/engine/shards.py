"""Persisted blocks that an iterative solver visits again and again."""

import uuid
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np

from dfda.engine.blocks import FAN_IN, Blocks
from dfda.engine.calls import Chunk, as_chunks, gather


class Shards:
    """With `graph`, each visit is one `map_blocks`. Without it the same function is called on threads.

    A visit depends only on the shards and its arguments, so the scheduler's history never grows.
    """

    def __init__(self, blocks: Blocks, graph: bool) -> None:
        self.client, self.count, self.graph = blocks.client, len(blocks), graph
        self._held: Any = blocks.persist()
        if graph:
            array = as_chunks(self._held.parts, self.client)[0].array
            self._held = self.client.persist(array) if self.client else array

    def each(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """`function(shard, *arguments)` for every shard. It must return host data."""
        if not self.graph:
            return self._held.map(function, *arguments).compute()
        mapped = self._mapped(function, arguments)
        graph, keys = mapped.__dask_graph__(), mapped.__dask_keys__()
        if self.client:
            return gather(self.client.get(graph, keys, sync=False), self.client)
        return list(dask.base.get_scheduler(collections=[mapped])(graph, keys))

    def sum(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The sum of `each`. Many workers add up among themselves."""
        if self.client is None or self.count <= 2 * FAN_IN:
            return Blocks(self.each(function, *arguments)).sum()
        mapped = self._mapped(function, arguments)
        return Blocks([Chunk(mapped, (i,)) for i in range(self.count)], self.client).sum()

    def _mapped(self, function: Callable[..., Any], arguments: tuple) -> da.Array:
        name = f"dfda_{function.__name__}"
        return da.map_blocks(_Visit(function, arguments), self._held, token=name, meta=np.empty(0, object))


class _Visit:
    """Hides its arguments from Dask, which would search them for tasks and hash them."""

    def __init__(self, function: Callable[..., Any], arguments: tuple) -> None:
        self.function, self.arguments, self.token = function, arguments, uuid.uuid4().hex

    def __call__(self, shard: Any) -> Any:
        return self.function(shard, *self.arguments)

    def __dask_tokenize__(self) -> str:
        return self.token
