"""A durable job queue with no workflow: jobs outlive the server, keep their order and resume."""

import asyncio
import logging
import tempfile
from datetime import timedelta

from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.common import Priority, RetryPolicy
from temporalio.exceptions import ActivityAlreadyStartedError
from temporalio.worker import Worker

import tt_persist

QUEUE = "printer"
PAGES = 4
PRIORITIES = {"newsletter": 5, "invoice": 3, "boarding-pass": 1}


@activity.defn
async def print_document(name: str) -> str:
    info = activity.info()
    first_page = info.heartbeat_details[0] + 1 if info.heartbeat_details else 1
    print(f"printing {name} from page {first_page}")
    for page in range(first_page, PAGES + 1):
        if name == "newsletter" and page == 3 and info.attempt == 1:
            raise RuntimeError("paper jam")
        activity.heartbeat(page)
    return f"{name} took {info.attempt} attempt{'s' * (info.attempt > 1)}"


async def submit(client: Client, name: str) -> None:
    try:
        await client.start_activity(
            print_document,
            name,
            id=name,
            task_queue=QUEUE,
            start_to_close_timeout=timedelta(minutes=1),
            retry_policy=RetryPolicy(initial_interval=timedelta(milliseconds=100)),
            priority=Priority(priority_key=PRIORITIES[name]),
        )
    except ActivityAlreadyStartedError:
        print(f"{name} is queued already")


async def backlog(client: Client) -> int:
    request = DescribeTaskQueueRequest(
        namespace=client.namespace, task_queue_type="TASK_QUEUE_TYPE_ACTIVITY", report_stats=True
    )
    request.task_queue.name = QUEUE
    described = await client.workflow_service.describe_task_queue(request)
    return described.stats.approximate_backlog_count


async def main(database: str) -> None:
    async with tt_persist.Server(database) as server:
        client = await Client.connect(server.address)
        for name in (*PRIORITIES, "invoice"):
            await submit(client, name)
        while await backlog(client) < len(PRIORITIES):
            await asyncio.sleep(0.05)
    print(f"the server has stopped, with {len(PRIORITIES)} jobs waiting")

    async with tt_persist.Server(database) as server:
        client = await Client.connect(server.address)
        async with Worker(
            client, task_queue=QUEUE, activities=[print_document], max_concurrent_activities=1
        ):
            results = [await client.get_activity_handle(name).result() for name in PRIORITIES]
        print(*results, sep="\n")
        # Searches follow a moment behind.
        completed = "ActivityType = 'print_document' AND ExecutionStatus = 'Completed'"
        while (count := (await client.count_activities(completed)).count) < len(results):
            await asyncio.sleep(0.05)
        print(f"a search finds {count} completed jobs")


if __name__ == "__main__":
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)  # The jam is expected.
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(f"sqlite:///{folder}/jobs.db"))
