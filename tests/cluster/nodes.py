"""Processes as `Node`s on memory stores, in virtual time, and an application that calls them."""

import asyncio
import contextlib
import dataclasses
from collections import Counter
from datetime import timedelta

from tests.history.rig import AlarmClock
from tt_persist._api.limits import Limits
from tt_persist._cluster.tap import TappedTransport
from tt_persist._cluster.transport import Transport
from tt_persist._server.node import Node, NodeDependencies
from tt_persist._server.provision import ensure_namespace
from tt_persist.backends.opening import open_stores
from tt_persist.namespaces import NamespaceRegistry
from tt_persist.ownership._membership import Membership

ALL_ROLES = ("history", "matching", "frontend")


class CountingTransport(Transport):
    def __init__(self):
        super().__init__()
        self.by_roles, self.by_method = Counter(), Counter()

    def send(self, source, address, method, *call):
        self.by_roles[source.partition("-")[0], address.partition("-")[0]] += 1
        self.by_method[method.name] += 1
        return super().send(source, address, method, *call)


class WatchedExecutions:
    """An execution store that counts commits. `around` stands in for the next, given the real."""

    def __init__(self, store):
        self._store = store
        self.commits = self.transfer_tasks = 0
        self.around = None

    def commit(self, commit):
        self.commits += 1
        for task in commit.tasks:
            self.transfer_tasks += bool(task.data)
        around, self.around = self.around, None
        return around(lambda: self._store.commit(commit)) if around else self._store.commit(commit)

    def __getattr__(self, name):
        return getattr(self._store, name)


class Application:
    """A caller of the first process's frontend, with counts of what the processes do for it."""

    def __init__(self, nodes, namespace):
        deps = nodes[0].deps
        (frontend,) = nodes[0].frontends.values()
        self.nodes, self.namespace = nodes, namespace
        self.transport, self.executions = deps.transport, deps.stores.executions
        self._dispatcher = frontend.dispatcher
        self._rpcs = {rpc.name: rpc for rpc in self._dispatcher.rpcs.values()}

    def invocation_metadata(self):
        return ()

    def call(self, name, /, **fields):
        rpc, self.expires_at = self._rpcs[name], asyncio.get_running_loop().time() + 70
        request = rpc.request_type(**fields)
        if hasattr(request, "namespace"):
            request.namespace = "default"
        return self._dispatcher.call(rpc, request, self)

    def send(self, name, /, **fields):
        return asyncio.ensure_future(self.call(name, **fields))

    def forget_counts(self):
        self.executions.commits = self.executions.transfer_tasks = 0
        self.transport.by_roles.clear()
        self.transport.by_method.clear()


@contextlib.asynccontextmanager
async def running(*processes, shards=1, partitions=1, tap=None, limits=None):
    """Run a node for each sequence of roles. The first must have a frontend."""
    async with contextlib.AsyncExitStack() as stack:
        stores = await stack.enter_async_context(open_stores("memory://", shard_count=shards))
        registry = NamespaceRegistry(stores.namespaces)
        namespace = await ensure_namespace(registry, "default", timedelta(days=1), {})
        deps = NodeDependencies(
            stores=dataclasses.replace(stores, executions=WatchedExecutions(stores.executions)),
            namespaces=registry,
            transport=TappedTransport(Transport(), tap) if tap else CountingTransport(),
            membership=Membership(shards),
            clock=AlarmClock(),
            limits=limits or Limits(),
            partitions=partitions,
        )
        nodes = [Node(deps) for _ in processes]
        for node, roles in zip(nodes, processes, strict=True):
            stack.push_async_callback(node.stop)
            for role in roles:
                await node.add(role)
            await node.start()
        await asyncio.sleep(1)
        yield Application(nodes, namespace)


@contextlib.asynccontextmanager
async def restarted(application):
    """Run a node with every role on the stores of an application whose nodes have stopped."""
    node = Node(application.nodes[0].deps)
    try:
        for role in ALL_ROLES:
            await node.add(role)
        await node.start()
        yield Application([node], application.namespace)
    finally:
        await node.stop()
