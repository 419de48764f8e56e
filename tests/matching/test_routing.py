"""The pure rules of routing: versions' names, the ramp, and a queue in several deployments."""

import itertools

import pytest
from temporalio.api.deployment.v1 import WorkerDeploymentVersion

from tests.matching.rig import QUEUE, child
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.versions import is_in_ramp, legacy_version_id, parse_version, version_id
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import QueueDeployment
from tt_persist._cluster.partitions import home_of, root_of, version_queue_of
from tt_persist._cluster.routing import Routing, merge_deployments
from tt_persist.execution import shard_of

IDS = [f"order-{number}" for number in range(20_000)]


def deployment(name, builds="1", current="", at=0, sequence=1):
    state = QueueDeployment(name=name, sequence=sequence, versions=dict.fromkeys(builds, 1))
    state.routing_config.current_version_changed_time.seconds = at
    if current:
        state.routing_config.current_deployment_version.CopyFrom(parse_version(f"{name}:{current}"))
    return state


@pytest.mark.parametrize("build_id", ["1", "1.2:3", "a:b.c"])
def test_either_form_of_a_version_id_is_parsed(build_id):
    version = WorkerDeploymentVersion(deployment_name="shop", build_id=build_id)
    assert (
        parse_version(version_id(version)) == parse_version(legacy_version_id(version)) == version
    )


@pytest.mark.parametrize("text", ["shop", "shop.", ":1"])
def test_a_version_id_needs_both_parts(text):
    with pytest.raises(InvalidArgument, match="invalid version string"):
        parse_version(text)


def in_ramp(ids, percentage):
    return {each for each in ids if is_in_ramp(each, percentage)}


def test_a_ramp_takes_its_share_and_only_adds_workflows_as_it_rises():
    percentages = (0, 0.5, 1, 10, 50, 90, 99.5, 100)
    ramps = [in_ramp(IDS, percentage) for percentage in percentages]
    assert (ramps[0], ramps[-1]) == (set(), set(IDS))
    assert all(lower < higher for lower, higher in itertools.pairwise(ramps))
    assert [100 * len(ramp) / len(IDS) for ramp in ramps] == pytest.approx(percentages, abs=1)


def test_a_ramp_takes_its_share_of_every_shard():
    for shard in range(1, 9):
        ids = [each for each in IDS if shard_of(QUEUE.namespace_id, each, 8) == shard]
        assert len(in_ramp(ids, 25)) / len(ids) == pytest.approx(0.25, abs=0.03)


def test_every_release_puts_a_workflow_on_the_same_side_of_a_ramp():
    assert not is_in_ramp("abc", 60.39) and is_in_ramp("abc", 60.4)


@pytest.mark.parametrize(
    ("deployments", "current"),
    [
        ([deployment("a", current="1", at=1), deployment("b", current="1", at=2)], "b:1"),
        ([deployment("a", current="1", at=1), deployment("b", at=2)], "a:1"),
        ([deployment("a", current="1", at=1), deployment("b", current="2", at=2)], "a:1"),
        ([deployment("a", current="2", at=1)], ""),
        ([deployment("a", builds="", current="1", at=1)], ""),
    ],
)
def test_the_latest_current_version_that_has_the_queue_wins(deployments, current):
    for order in itertools.permutations(deployments):
        assert version_id(Routing(order).current.version) == current


def test_states_merge_to_the_same_in_any_order():
    left, kept = deployment("a", builds="", sequence=3), deployment("b", "12", sequence=2)
    for order in itertools.permutations([deployment("a"), deployment("b"), left, kept]):
        known = []
        for state in order:
            known = merge_deployments(known, [state])
        assert known == [left, kept]


def test_only_the_latest_departures_are_remembered():
    left = [deployment(f"{number:03}", builds="", sequence=number + 2) for number in range(150)]
    assert merge_deployments([deployment("in")], left) == [*left[50:], deployment("in")]


@pytest.mark.parametrize("name", ["orders", "a/1", "a/0@" + "0" * 32, "two\nlines"])
def test_a_versions_queue_names_its_partition_and_its_root(name):
    root = Target(QUEUE.namespace_id, name)
    assert home_of(root) == root and home_of(child(2)) == child(2)
    for home, its_root in ((root, root), (child(2), QUEUE)):
        queue = version_queue_of(home, "shop:1")
        assert (home_of(queue), root_of(queue)) == (home, its_root)
        assert queue != version_queue_of(home, "shop:2")
