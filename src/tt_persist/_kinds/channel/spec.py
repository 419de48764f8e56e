"""The specification of standalone channels."""

from tt_persist._kinds.base.rpcs import Rpc, declared_in
from tt_persist._kinds.base.spec import Handler, KindSpec
from tt_persist._kinds.channel import api, effects
from tt_persist._kinds.channel.machine import channels, standalone
from tt_persist._kinds.channel.machine.subscribers import expire
from tt_persist._kinds.feed_base import api as feed_api
from tt_persist._kinds.feed_base.effects import subscribers
from tt_persist._kinds.feed_base.feed_pb2 import FeedIntent

CHANNEL = KindSpec(
    run_type=standalone.ChannelRun,
    collections=channels.COLLECTIONS,
    # These also serve a stream's subscribers, which the stream keeps in a channel.
    rpcs=declared_in(Rpc, api, feed_api),
    handlers=declared_in(Handler, effects, subscribers),
    wake=expire,
    finish=standalone.finish,
    intent_type=FeedIntent,
    deliver=subscribers.deliver,
    owed_tasks=subscribers.owed_tasks,
)
