"""The specification of standalone channels."""

from tt_persist._kinds.base.rpcs import Rpc, declared_in
from tt_persist._kinds.base.spec import KindHandler, KindSpec
from tt_persist._kinds.channel import api, effects
from tt_persist._kinds.channel.machine import channels, standalone
from tt_persist._kinds.feed_base import api as feed_api
from tt_persist._kinds.feed_base import effects as feed_effects
from tt_persist._kinds.feed_base.feed_pb2 import FeedIntent

CHANNEL = KindSpec(
    run_type=standalone.ChannelRun,
    collections=channels.COLLECTIONS,
    # These also serve a stream's subscribers, which the stream keeps in a channel.
    rpcs=declared_in(Rpc, api, feed_api),
    handlers=declared_in(KindHandler, effects, feed_effects),
    wake=standalone.expire,
    finish=standalone.finish,
    intent_type=FeedIntent,
    deliver=feed_effects.deliver,
    owed_tasks=feed_effects.owed_tasks,
)
