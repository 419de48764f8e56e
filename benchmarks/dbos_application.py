"""A DBOS application with a one-step workflow. Each input line, `COUNT CONCURRENCY`, is a round."""

import asyncio
import json
import os
import sys

from dbos import DBOS

from benchmarks.driver import timed


@DBOS.step()
async def echo(text):
    return text


@DBOS.workflow()
async def one_step(text):
    return await echo(text)


async def one_workflow():
    text = os.urandom(50).hex()
    assert await one_step(text) == text


async def main(url):
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    while line := await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps(await timed(one_workflow, *map(int, line.split()))), flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
