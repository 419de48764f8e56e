"""Ownership of shards and task queues, for an engine of your own on the stores."""

from tt_persist.ownership._delivery import Delivery
from tt_persist.ownership._errors import WrongOwner
from tt_persist.ownership._owner import Owner, join
from tt_persist.ownership._shard import OwnedShard
from tt_persist.ownership._task_queues.backlog import OwnedBacklog
from tt_persist.ownership._transaction import Transaction

__all__ = ["Delivery", "OwnedBacklog", "OwnedShard", "Owner", "Transaction", "WrongOwner", "join"]
