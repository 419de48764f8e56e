"""tt-persist with an HTTP port, and allowed to call this machine."""

from tests.scenarios.catalogue import LIMITS
from tests.scenarios.stage import NAMESPACE, OTHER_NAMESPACE
from tt_persist import Server


def http_server(**options):
    defaults = {
        "http_port": 0,
        "namespaces": [NAMESPACE, OTHER_NAMESPACE],
        "limits": LIMITS,
        "allow_outbound": ["http://127.0.0.1:*"],
    }
    return Server("memory://", **defaults | options)
