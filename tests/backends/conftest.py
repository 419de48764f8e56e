"""URLs for the modules that start a `cluster` and a `pooler` of their own."""

import pytest

from tt_persist.testing.postgres import fresh_schema


@pytest.fixture
def direct_url(cluster):
    with fresh_schema(cluster.url) as url:
        yield url


@pytest.fixture(params=["direct", "pooled"])
def url(request, cluster, direct_url):
    if request.param == "direct":
        return direct_url
    return direct_url.replace(cluster.url, request.getfixturevalue("pooler").url)
