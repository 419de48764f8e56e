"""A `Cluster` whose private parts a test can replace and call."""

import functools

from tt_persist._cluster.router import Router
from tt_persist.testing import Cluster


class WiredCluster(Cluster):
    def __init__(self, *database, transport=None, clock=None, **options):
        super().__init__(*database, **options)
        self._shared_transport = transport or self._shared_transport
        self._clock = clock

    @functools.cached_property
    def caller(self):
        """Calls History and Matching as a frontend would."""
        return Router("test", self._outside.deps.transport, self._outside.deps.membership)
