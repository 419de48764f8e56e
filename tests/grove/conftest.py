import sys

import pytest
from temporalio.client import Client

import tt_persist


@pytest.fixture
async def client():
    async with tt_persist.Server("memory://") as server:
        yield await Client.connect(server.address)


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
