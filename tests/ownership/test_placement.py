from collections import Counter

import pytest

from tt_persist._cluster.calls import Target
from tt_persist._runtime.addresses import join_address, split_address
from tt_persist.execution import shard_of
from tt_persist.hosts import Host
from tt_persist.ownership._placement import Placement


def hosts(role, count):
    return [Host(role, f"10.0.0.{number}:7234") for number in range(count)]


def owners(host_list, shard_count):
    placement = Placement(host_list, shard_count)
    return [placement.shard_owner(shard_id) for shard_id in range(1, shard_count + 1)]


@pytest.mark.parametrize("shard_count", [1, 4, 16, 17, 512])
@pytest.mark.parametrize("host_count", [1, 2, 3, 5, 7])
def test_hosts_differ_by_at_most_one_shard(shard_count, host_count):
    held = Counter(owners(hosts("history", host_count), shard_count))
    loads = [held[host.address] for host in hosts("history", host_count)]
    assert sum(loads) == shard_count
    assert max(loads) - min(loads) <= 1


@pytest.mark.parametrize("host_count", [1, 2, 4, 8])
def test_a_new_host_moves_little_more_than_its_share(host_count):
    before = owners(hosts("history", host_count), 256)
    after = owners(hosts("history", host_count + 1), 256)
    moved = sum(old != new for old, new in zip(before, after, strict=True))
    assert moved <= 1.6 * 256 / (host_count + 1)


def test_shards_are_placed_as_every_release_places_them():
    placed = [address[7] for address in owners(hosts("history", 3), 16)]
    assert "".join(placed) == "0212220110102012"


def test_the_order_in_which_hosts_are_listed_does_not_matter():
    assert owners(hosts("history", 5), 64) == owners(hosts("history", 5)[::-1], 64)


def test_a_workflow_goes_to_the_owner_of_its_shard():
    placement = Placement(hosts("history", 3) + hosts("matching", 1), 16)
    for number in range(50):
        owner = placement.owner("history", Target("ns", f"w{number}"))
        assert owner == placement.shard_owner(shard_of("ns", f"w{number}", 16))


def test_only_the_partitions_of_a_host_that_leaves_move():
    *staying, leaving = hosts("matching", 4)
    before, after = Placement([*staying, leaving], 1), Placement(staying, 1)
    targets = [Target("ns", f"queue-{number}") for number in range(400)]
    moved = [t for t in targets if before.owner("matching", t) != after.owner("matching", t)]
    assert {before.owner("matching", target) for target in moved} == {leaving.address}
    assert 60 < len(moved) < 140


def test_a_role_with_no_host_has_no_owner():
    placement = Placement([], 4)
    assert placement.owner("history", Target("ns", "w")) is None
    assert placement.owner("matching", Target("ns", "q")) is None


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("db", ("db", None)),
        ("10.0.0.1:7234", ("10.0.0.1", 7234)),
        ("::1", ("::1", None)),
        ("[fd00::2]", ("fd00::2", None)),
        ("[::1]:80", ("::1", 80)),
    ],
)
def test_addresses_are_split(text, parts):
    assert split_address(text) == parts
    assert split_address(join_address(parts[0], 1)) == (parts[0], 1)


@pytest.mark.parametrize("text", ["", ":7234", "db:", "db:http", "db:70000", "http://db:7234"])
def test_bad_addresses_are_refused(text):
    with pytest.raises(ValueError, match=r"no valid port|names no host"):
        split_address(text)
