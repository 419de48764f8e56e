"""The tests that tt-persist passes, unchanged, on Temporal's own server."""

from tests.grove.test_continuing import *  # noqa: F403
from tests.grove.test_example import *  # noqa: F403
from tests.grove.test_flow import *  # noqa: F403
