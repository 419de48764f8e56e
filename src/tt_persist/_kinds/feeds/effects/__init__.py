"""History's handlers for streams and channels, whichever run holds them."""

from tt_persist._cluster.calls import Handlers
from tt_persist._kinds.feeds.effects.channels import Channels
from tt_persist._kinds.feeds.effects.streams import Streams
from tt_persist._kinds.feeds.effects.subscribers import Subscribers
from tt_persist._kinds.feeds.feed_pb2 import FeedIntent
from tt_persist._kinds.feeds.machine import standalone
from tt_persist._roles.history.controller import ShardController
from tt_persist._roles.history.environment import RunKind
from tt_persist.execution import Kind


def install(shards: ShardController) -> Handlers:
    subscribers = Subscribers(shards)
    for kind, finish in ((Kind.STREAM, None), (Kind.CHANNEL, standalone.finish_channel)):
        shards.env.kinds[kind] = RunKind(
            kind=kind,
            run_type=standalone.FeedRun,
            wake=standalone.wake,
            intent_type=FeedIntent,
            deliver=subscribers.deliver,
            finish=finish,
        )
    return {**Streams(shards).handlers(), **Channels(shards).handlers(), **subscribers.handlers()}
