"""A workflow with one step, through DBOS, which runs it inside the application."""

import contextlib
import secrets

from dbos import DBOS


@DBOS.step()
async def repeat(text):
    return text


@DBOS.workflow()
async def echo(text):
    return await repeat(text)


async def one_workflow():
    sent = secrets.token_hex(50)
    assert await echo(sent) == sent


@contextlib.asynccontextmanager
async def started(url):
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    try:
        yield one_workflow
    finally:
        DBOS.destroy()
