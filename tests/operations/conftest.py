import pytest

from tests.operations.support import KEPT_FILES, open_kept
from tt_persist.backends.maintenance.copying import copy


@pytest.fixture
async def specimen_file_url(tmp_path):
    """A stopped SQLite database with runs of every kind."""
    return await open_kept(KEPT_FILES[-1], tmp_path)


@pytest.fixture
async def specimen_url(specimen_file_url, sql_url):
    """The same, on each backend."""
    await copy(specimen_file_url, sql_url)
    return sql_url
