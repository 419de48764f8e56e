"""The payments team's service. Other teams know only its contract and its endpoint's name."""

import nexusrpc
from nexusrpc.handler import StartOperationContext, service_handler, sync_operation
from temporalio import nexus, workflow
from temporalio.exceptions import ApplicationError

CARD_LIMIT = 500


@nexusrpc.service
class Payments:
    quote_fee: nexusrpc.Operation[int, int]
    charge: nexusrpc.Operation[int, str]


@workflow.defn
class Charge:
    @workflow.run
    async def run(self, amount: int) -> str:
        await workflow.sleep(0.2, summary="the bank decides")
        if amount > CARD_LIMIT:
            raise ApplicationError(f"{amount} is over the card's limit")
        return f"charged {amount}"


@service_handler(service=Payments)
class PaymentsHandler:
    @sync_operation
    async def quote_fee(self, context: StartOperationContext, price: int) -> int:
        return price // 50

    @nexus.workflow_run_operation
    async def charge(
        self, context: nexus.WorkflowRunOperationContext, amount: int
    ) -> nexus.WorkflowHandle[str]:
        # A start may be delivered twice. Both have one request ID, so they make one workflow.
        return await context.start_workflow(Charge.run, amount, id=f"charge-{context.request_id}")
