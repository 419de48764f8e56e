"""Notices that a workflow's steps were edited while a run was open.

Replay matches results to steps by position, so after an edit it could give a step another's result.
Each run therefore records a fingerprint of its steps, as a patch marker.
"""

import hashlib
import json
from collections.abc import Mapping

from temporalio import workflow


class StepsEdited(Exception):
    """A run began with other steps. This fails the workflow task, so the run is not lost."""

    def __init__(self, evidence: str = "its steps are not those that the run began with") -> None:
        name = workflow.info().workflow_type
        super().__init__(
            f"{name} was edited while this run was open: {evidence}. "
            "Restore it, and put the change in a new version."
        )


def began_after_0_1_0() -> bool:
    """Say whether the run records fingerprints and reports. Older ones must replay as they ran."""
    return workflow.patched("grove-2")


def fingerprints(outline: Mapping[str, object], of_actions: str | None) -> list[str]:
    """Return the fingerprints that are accepted for these steps. The first is the one to record.

    The outline gives the steps' names and order. Code that 0.1.0 generated has only that, and the
    runs that it starts must survive a recompile.
    """
    texts = [
        json.dumps([outline, each], sort_keys=True) for each in dict.fromkeys([of_actions, None])
    ]
    return [hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts]
