"""A whole kind of run in one module: an egg timer, which is set, rings once, and can be asked."""

from google.protobuf import descriptor_pb2, descriptor_pool, text_format
from google.protobuf.message_factory import GetMessageClass

from tt_persist._api import checks
from tt_persist._api.times import SECOND_NS
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.base.rpcs import Permission, Rpc
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.base.spec import KindSpec, OwedTask, handles

# A real kind has a .proto file.
_PROTO = """
name: "egg_timer.proto" package: "kitchen" syntax: "proto3"
message_type {
  name: "Egg"
  field { name: "namespace" number: 1 type: TYPE_STRING }
  field { name: "egg_id" number: 2 type: TYPE_STRING }
  field { name: "seconds" number: 3 type: TYPE_DOUBLE }
  field { name: "poached" number: 4 type: TYPE_BOOL }
}
message_type { name: "Progress" field { name: "phase" number: 1 type: TYPE_STRING } }
message_type { name: "Ring" }
service {
  name: "Kitchen"
  method { name: "Boil" input_type: "Egg" output_type: "Progress" }
  method { name: "Look" input_type: "Egg" output_type: "Progress" }
}
"""
_FILE = descriptor_pool.Default().AddSerializedFile(
    text_format.Parse(_PROTO, descriptor_pb2.FileDescriptorProto()).SerializeToString()
)
Egg, Progress, Ring = map(GetMessageClass, _FILE.message_types_by_name.values())

# The machine.

ORDERS = Collection("o", "orders", Egg)


class EggTimer(Run):
    kind, noun = 40, "egg timer"
    state_type = Progress

    @property
    def is_open(self):
        return self.state.phase != "rung"


def start(run, egg):
    ORDERS.of(run).put("", egg)
    run.state.phase = "boiling"
    run.wake_by(run.step.now_ns + int(egg.seconds * SECOND_NS))
    return look(run, egg)


def look(run, egg):
    return Progress(phase=run.state.phase)


def wake(run):
    run.state.phase = "ringing"
    run.intents.append(Ring())


def record_rung(run):
    run.state.phase = "rung"


# The API.

_EITHER = {
    "public_service": _FILE.services_by_name["Kitchen"],
    "read": "egg_id seconds",
    "refused": {"poached": "poaching"},
    "routing_key": "egg_id",
    "check": lambda call, egg: checks.check_required(egg.egg_id, "EggId", call.limits),
}
BOIL = Rpc(Egg, Progress, name="Boil", permission=Permission.WRITER, **_EITHER)
LOOK = Rpc(Egg, Progress, name="Look", permission=Permission.READER, transition=look, **_EITHER)

# The effects.


@handles(BOIL)
async def boil(engine, target, egg):
    async with engine.open(EggTimer, target) as session:
        return await session.apply(await session.current() or session.new_run(), start, egg)


async def ring(engine, key, run_id, intent):
    async with engine.open(EggTimer, key) as session:
        await session.apply(await session.load(run_id), record_rung)


async def owed_tasks(run, executions):
    if run.state.phase == "ringing":
        yield OwedTask(run, Ring())


EGG_TIMER = KindSpec(
    run_type=EggTimer,
    collections=[ORDERS],
    rpcs=[BOIL, LOOK],
    handlers=[boil],
    wake=wake,
    intent_type=Ring,
    deliver=ring,
    owed_tasks=owed_tasks,
)
