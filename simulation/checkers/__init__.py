"""Each checker yields a sentence for everything that is wrong with a run's evidence."""

from simulation.checkers import (
    acknowledged,
    fencing,
    histories,
    liveness,
    queues,
    retention,
    visibility,
)

EVENTUALLY = (liveness, queues, visibility)
"""These must come to hold once the faults have stopped."""
ALWAYS = (fencing, histories, acknowledged)
AFTER_RETENTION = (retention, queues, fencing)
