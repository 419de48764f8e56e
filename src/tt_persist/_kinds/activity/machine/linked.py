"""The channels that are linked to a standalone activity, which holds them and ends them."""

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._kinds.activity.machine.run import ActivityRun
from tt_persist._kinds.channel.machine import channels


def notify(run: ActivityRun, request: wire.NotifyChannelRequest) -> wire.NotifyChannelResponse:
    run.require_open()
    return wire.NotifyChannelResponse(sequence=channels.accept(run, request).sequence)


def register(
    run: ActivityRun, request: wire.RegisterChannelListenerRequest
) -> wire.ChannelListener:
    run.require_open()
    return channels.register(run, request)
