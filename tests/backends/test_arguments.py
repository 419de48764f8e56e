"""What the stores say about a number that they cannot take."""

import pytest

from tt_persist.backends.commit_rules import check_commit
from tt_persist.errors import InvalidRequest
from tt_persist.execution import ShardLease
from tt_persist.testing.contract.samples import start


@pytest.mark.parametrize(
    ("shard_id", "message"),
    [
        (1.0, "a shard ID must be int, not float"),
        (5, "a shard ID must be from 1 to 4, not 5"),
        # Python refuses to print a number of this length.
        pytest.param(10**5000, "a shard ID does not fit in 64 bits", id="huge"),
    ],
)
def test_a_wrong_number_is_refused_with_its_cause(shard_id, message):
    commit = start(ShardLease(1, 1, "a"))._replace(lease=ShardLease(shard_id, 1, "a"))
    with pytest.raises(InvalidRequest, match=message):
        check_commit(commit, shard_count=4)
