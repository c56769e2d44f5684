"""Deferred function calls, and the three ways to run them: threads, a Dask graph, or cluster tasks."""

import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from distributed import Future

from dfda.engine.threads import blas_threads, local_threads
from dfda.numerics.arrays import pieces

INLINE_BYTES = 2**17  # a larger argument travels once, not with every task that uses it
MESSAGE_BYTES = 2**23  # Dask warns of submissions over 10 MB
LIVENESS_SECONDS = 2


class Call:
    """A function and its arguments, which may be calls, chunks, futures or plain values."""

    def __init__(self, function: Callable[..., Any], *arguments: Any, worker: str | None = None) -> None:
        self.function, self.arguments, self.worker = function, arguments, worker
        # The dashboard groups tasks by what precedes the first hyphen.
        self.name = "dfda_" + getattr(getattr(function, "func", function), "__name__", "call").strip("_<>")

    def __call__(self) -> Any:
        return self.function(*map(_evaluate, self.arguments))


@dataclass(frozen=True, eq=False)
class Chunk:
    """One chunk of a Dask array."""

    array: da.Array
    index: tuple[int, ...]


def is_future(value: Any) -> bool:
    return isinstance(value, Future)


def leaves(nodes: Sequence[Any]) -> Iterator[Any]:
    """Everything that the nodes depend on and that is not itself a call."""
    seen, pending = set(), list(nodes)
    while pending:
        node = pending.pop()
        if not isinstance(node, Call):
            yield node
        elif id(node) not in seen:
            seen.add(id(node))
            pending.extend(node.arguments)


def needs_dask(nodes: Sequence[Any]) -> bool:
    return any(isinstance(leaf, Chunk) or is_future(leaf) for leaf in leaves(nodes))


def run_on_threads(nodes: Sequence[Any]) -> Iterator[Any]:
    """The nodes' values in order, with no task graph."""
    if sum(isinstance(node, Call) for node in nodes) < 2:
        yield from map(_evaluate, nodes)
        return
    with blas_threads(1), ThreadPoolExecutor(local_threads()) as pool:
        yield from pool.map(_evaluate, nodes)


def start(nodes: Sequence[Any], client: Any) -> list[Any]:
    """Run the nodes. Returns futures on a cluster, and values otherwise."""
    if any(isinstance(leaf, Chunk) for leaf in leaves(nodes)):
        array = as_chunks(nodes, client)[0].array
        keys = array.__dask_keys__()
        if client:
            return client.get(_private_graph(array), keys, sync=False)
        with blas_threads(1):
            graph = dict(array.persist().dask)
        return [graph[key] for key in keys]
    if client is None:
        return list(run_on_threads(nodes))
    submitted: dict[int, Any] = {}
    return [_submit(node, client, submitted, keep=True) for node in nodes]


def gather(futures: list[Any], client: Any) -> list[Any]:
    """The futures' values, which are then released."""
    try:
        # Dask alone waits forever for a task that was submitted while its client closed.
        while pending := [future for future in futures if not future.done()]:
            if client.status in ("closing", "closed"):
                raise RuntimeError("The cluster closed during the work. A fit with checkpoint= can resume on another.")
            with suppress(TimeoutError):
                if pending[-1].exception(timeout=LIVENESS_SECONDS):
                    break
        return client.gather(futures)
    finally:  # after an error or Ctrl-C, Dask's own frames keep them, and with them all that they depend on
        for future in futures:
            future.release()


def as_dask_array(nodes: Sequence[Any], chunks: tuple[tuple[int, ...], ...], meta: Any, client: Any) -> da.Array:
    """A lazy array whose chunks, in C order, are the nodes' values."""
    graph = _Graph(client)
    calls = [node if isinstance(node, Call) else Call(hold, node) for node in nodes]
    name = f"{calls[0].name}-{uuid.uuid4().hex}"
    for index, call in zip(np.ndindex(*map(len, chunks)), calls, strict=True):
        graph.add(call, (name, *index))
    layers = HighLevelGraph.from_collections(name, graph.tasks, list(graph.arrays.values()))
    return da.Array(layers, name, chunks, meta=meta)


def as_chunks(nodes: Sequence[Any], client: Any) -> list[Chunk]:
    """The nodes in one graph, so that several later graphs share their tasks."""
    array = as_dask_array(nodes, ((1,) * len(nodes),), np.empty(0, object), client)
    return [Chunk(array, (i,)) for i in range(len(nodes))]


def hold(value: Any) -> Any:
    return value


class _Graph:
    """Calls turned into Dask tasks, each once."""

    def __init__(self, client: Any) -> None:
        self.client, self.token = client, uuid.uuid4().hex
        self.tasks: dict[Any, Any] = {}
        self.arrays: dict[str, Any] = {}
        self.keys: dict[int, Any] = {}

    def add(self, call: Call, key: Any) -> None:
        self.keys[id(call)] = key
        self.tasks[key] = Task(key, call.function, *map(self._reference, call.arguments))

    def _reference(self, node: Any) -> Any:
        if isinstance(node, Chunk):
            self.arrays[node.array.name] = node.array
            return TaskRef((node.array.name, *node.index))
        if id(node) not in self.keys:
            if isinstance(node, Call):
                self.add(node, (f"{node.name}-{self.token}", len(self.keys)))
            elif is_future(node) or (self.client and _is_large(node)):
                future = node if is_future(node) else _send(node, self.client)
                self.keys[id(node)] = future.key
                self.tasks[future.key] = future
            elif _is_large(node):
                key = self.keys[id(node)] = (f"dfda_constant-{self.token}", len(self.keys))
                self.tasks[key] = DataNode(key, node)
            else:
                return node
        return TaskRef(self.keys[id(node)])


def _private_graph(array: da.Array) -> dict[Any, Any]:
    """The array's tasks, with those that read its sources under new keys.

    The scheduler remembers them for as long as a fit holds their results. Dask fuses the same keys differently
    from graph to graph, which the scheduler reports as a clash.
    """
    graph = dict(array.__dask_optimize__(array.dask, array.__dask_keys__()))
    futures = {key: value for key, value in graph.items() if is_future(value)}
    tasks, token = convert_legacy_graph({**graph, **dict.fromkeys(futures)}), uuid.uuid4().hex[:8]
    renamed = {
        key: (f"{key[0]}{token}", *key[1:]) if isinstance(key, tuple) else f"{key}{token}"
        for key in graph.keys() - futures.keys() - set(array.__dask_keys__())
    }
    moved = {renamed.get(key, key): task for key, task in tasks.items() if key not in futures}
    own = {
        key: task.substitute({old: renamed.get(old, old) for old in task.dependencies}, key)
        for key, task in moved.items()
    }
    return own | futures


def _evaluate(node: Any) -> Any:
    return node() if isinstance(node, Call) else node


def _is_large(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_is_large, value))
    return not isinstance(value, type) and getattr(value, "nbytes", 0) > INLINE_BYTES


def _submit(node: Any, client: Any, submitted: dict[int, Any], keep: bool = False) -> Any:
    if is_future(node) or not (keep or isinstance(node, Call) or _is_large(node)):
        return node
    if id(node) not in submitted:
        if isinstance(node, Call):
            arguments = [_submit(argument, client, submitted) for argument in node.arguments]
            # A loose pin keeps the load even, yet lets the task move if its worker dies.
            pin = {"workers": [node.worker], "allow_other_workers": True} if node.worker else {}
            submitted[id(node)] = _task(client, node.name, node.function, arguments, **pin)
        else:
            submitted[id(node)] = _send(node, client)
    return submitted[id(node)]


def _send(value: Any, client: Any) -> Any:
    """Send a value as tasks. Scattered data would die with its worker; a task can be run again."""
    data = pickle.dumps(value, protocol=5)
    parts = [np.frombuffer(data, np.uint8)[part] for part in pieces(len(data), MESSAGE_BYTES)]
    if len(parts) > 1:
        parts = [_task(client, "dfda_send", hold, [part]) for part in parts]
    return _task(client, "dfda_receive", _receive, parts)


def _receive(*parts: np.ndarray) -> Any:
    return pickle.loads(b"".join(part.data for part in parts))


def _task(client: Any, name: str, function: Callable[..., Any], arguments: list[Any], **options: Any) -> Any:
    # Dask would search every list, tuple and dict for tasks, so plain values are wrapped.
    wrapped = [item if is_future(item) else DataNode(None, item) for item in arguments]
    return client.submit(function, *wrapped, key=f"{name}-{uuid.uuid4().hex}", **options)
