"""`Server` on open stores, and the arguments that choose its roles and how it meets its peers."""

import pytest
from temporalio.client import Client

from tests.server.workflows import check_quadruples, start_quadruple, worker
from tt_persist import Frame, Server, StartupError, open_stores
from tt_persist.testing.postgres import free_port

PEERS = [("history", "127.0.0.1:1"), ("matching", "127.0.0.1:2")]


async def test_a_server_leaves_open_the_stores_that_it_was_given(db_url):
    async with open_stores(db_url, serving=True) as stores:
        async with Server(stores, namespaces="shop") as server:
            client = await Client.connect(server.address)
            async with worker(client):
                await check_quadruples(client, [1])
            assert server.describe()["Database"].startswith("open stores")
        assert (await stores.namespaces.get("shop")).name == "shop"
        assert (await stores.executions.take_shard(1, "afterwards")).range_id > 1


@pytest.mark.parametrize("is_static", [False, True])
async def test_a_server_for_each_role_shares_one_set_of_stores(is_static):
    history_port, matching_port, frames = free_port(), free_port(), []
    hosts = [("history", f"localhost:{history_port}"), ("matching", f"localhost:{matching_port}")]
    shared = {"advertise_address": "localhost", "static_hosts": hosts if is_static else ()}
    async with (
        open_stores("memory://") as stores,
        Server(stores, roles="matching", matching_port=matching_port, **shared) as matching,
        Server(stores, roles=["history"], history_port=history_port, **shared) as history,
        Server(stores, roles=["frontend", "worker"], tap=frames.append, **shared) as frontend,
    ):
        assert [*history.hosts, *matching.hosts, *frontend.hosts] == hosts
        assert bool((await stores.hosts.heartbeat((), 0)).hosts) != is_static
        with pytest.raises(RuntimeError, match="without the frontend role"):
            _ = history.address
        client = await Client.connect(frontend.address)
        async with worker(client):
            await check_quadruples(client, range(3))
    assert all(isinstance(frame, Frame) for frame in frames)
    assert {frame.destination for frame in frames} == {address for _, address in hosts}


async def test_a_server_that_is_not_clustered_joins_no_roster():
    async with open_stores("memory://") as stores, Server(stores, clustered=False) as server:
        await start_quadruple(await Client.connect(server.address), 1)
        assert not (await stores.hosts.heartbeat((), 0)).hosts


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"roles": []}, "one or more of frontend, history, matching, worker"),
        ({"roles": ["histroy"]}, "not ..histroy"),
        ({"roles": ["history", "history"]}, "history role only once"),
        ({"roles": ["frontend"], "history_port": 0}, "no use without the history role"),
        ({"roles": ["history"], "port": 7234}, "`port` is the frontend's"),
        ({"roles": ["history"], "http_port": 0}, "no use without the frontend"),
        ({"matching_port": 70000}, "70000 is not a port"),
        ({"advertise_address": "localhost:1"}, "advertise a host without one"),
        ({"advertise_address": "no host"}, "bad address to advertise"),
        ({"static_hosts": PEERS[:1]}, "at least one History and one Matching"),
        ({"static_hosts": [("worker", "127.0.0.1:1")]}, "history or matching, not 'worker'"),
        ({"static_hosts": PEERS}, "not among the static hosts"),
        ({"tls_peer_ca": "ca.pem"}, "only with a TLS certificate"),
        ({"shards": 5}, "have 4 shards, not 5"),
        ({"time_skipping": True}, "needs clustered=False"),
        ({"clustered": False, "roles": ["history"]}, "separate roles need clustered=True"),
        ({"clustered": False, "history_port": 0}, "peer addresses need clustered=True"),
    ],
)
async def test_a_bad_combination_names_its_cause(options, cause):
    async with open_stores("memory://") as stores:
        with pytest.raises(StartupError, match=cause):
            await Server(stores, **options).__aenter__()


async def test_open_stores_let_no_second_server_onto_a_sqlite_file(sqlite_url):
    async with Server(sqlite_url), open_stores(sqlite_url) as stores:
        for clustered in (None, False):
            with pytest.raises(StartupError, match="serving=True"):
                async with Server(stores, clustered=clustered):
                    pass


@pytest.mark.parametrize(("first", "second"), [(False, False), (False, True), (True, False)])
async def test_a_server_that_is_not_clustered_shares_its_stores_with_no_other(first, second):
    async with open_stores("memory://") as stores:
        waiting = Server(stores, clustered=second)
        async with Server(stores, clustered=first):
            with pytest.raises(StartupError, match="must be alone"):
                await waiting.__aenter__()
        async with waiting:
            await start_quadruple(await Client.connect(waiting.address), 1)


async def test_a_database_is_a_url_or_stores_that_are_open(tmp_path):
    url = f"sqlite:///{tmp_path}/never.db"
    for server, cause in (
        (Server(open_stores(url)), "a URL or open Stores"),
        (Server(url, clustered=True), "`clustered` is for open stores"),
        (Server(url, roles=["frontend", "frontend"]), "frontend role only once"),
    ):
        with pytest.raises(StartupError, match=cause):
            await server.__aenter__()
    assert list(tmp_path.iterdir()) == []
