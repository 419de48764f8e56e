"""The kinds of run that the server has. A new kind is registered by adding it here."""

from typing import Any

from tt_persist._kinds.activity.spec import ACTIVITY
from tt_persist._kinds.base.spec import KindSpec
from tt_persist._kinds.batch.spec import BATCH
from tt_persist._kinds.channel.spec import CHANNEL
from tt_persist._kinds.deployment.spec import DEPLOYMENT
from tt_persist._kinds.nexus.spec import NEXUS_REGISTRY
from tt_persist._kinds.schedule.spec import SCHEDULE
from tt_persist._kinds.stream.spec import STREAM
from tt_persist._kinds.workflow.spec import WORKFLOW

KINDS: dict[int, KindSpec[Any]] = {
    kind.run_type.kind: kind
    for kind in (WORKFLOW, ACTIVITY, SCHEDULE, BATCH, STREAM, CHANNEL, DEPLOYMENT, NEXUS_REGISTRY)
}
"""Each kind's specification, by the number under which its runs are stored."""
