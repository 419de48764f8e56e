"""Each checker yields a sentence for everything that is wrong with a run's evidence."""

from simulation.checkers import (
    acknowledged,
    callbacks,
    deliveries,
    fencing,
    histories,
    liveness,
    operations,
    outcomes,
    pinning,
    queues,
    retention,
    visibility,
    wake_ups,
)

EVENTUALLY = (liveness, callbacks, queues, visibility, wake_ups)
"""These must come to hold once the faults have stopped."""
ALWAYS = (fencing, histories, acknowledged, deliveries, operations, outcomes, pinning)
AFTER_RETENTION = (retention, queues, fencing)
