"""Queries that travel as tasks of their own. They live in memory, as long as their callers wait."""

import asyncio
from collections import deque

from temporalio.api.workflowservice import v1 as api

from tt_persist._api.tokens import encode_token
from tt_persist._api.tokens_pb2 import QueryTaskToken
from tt_persist._cluster.calls import Target


class QueryTask:
    """A query that waits for a poller, and then for its answer."""

    def __init__(
        self, task: api.PollWorkflowTaskQueueResponse, partition: Target, query_id: str
    ) -> None:
        self.id = query_id
        self.task = api.PollWorkflowTaskQueueResponse()
        self.task.CopyFrom(task)
        self.task.task_token = encode_token(
            QueryTaskToken(
                namespace_id=partition.namespace_id, task_queue=partition.name, query_id=query_id
            )
        )
        self.answer: asyncio.Future[api.RespondQueryTaskCompletedRequest | None] = (
            asyncio.get_running_loop().create_future()
        )


class QueryTasks:
    """The unanswered queries of one partition."""

    def __init__(self) -> None:
        self.unanswered: dict[str, QueryTask] = {}
        self.unsent: deque[QueryTask] = deque()

    def add(self, query: QueryTask) -> None:
        self.unanswered[query.id] = query
        self.unsent.append(query)

    def send_again(self, query: QueryTask) -> None:
        if query.id in self.unanswered:
            self.unsent.appendleft(query)

    def remove(self, query: QueryTask) -> None:
        self.unanswered.pop(query.id, None)
        if query in self.unsent:
            self.unsent.remove(query)

    def answer(self, query_id: str, answer: api.RespondQueryTaskCompletedRequest) -> bool:
        query = self.unanswered.pop(query_id, None)
        if query is not None:
            query.answer.set_result(answer)
        return query is not None

    def abandon(self) -> None:
        for query in self.unanswered.values():
            query.answer.set_result(None)
        self.unanswered.clear()
        self.unsent.clear()
