"""The shop team's workflow, which is in another namespace than the payments that it calls."""

from temporalio import workflow
from temporalio.exceptions import NexusOperationError

with workflow.unsafe.imports_passed_through():
    from payments import Payments


@workflow.defn
class Checkout:
    @workflow.run
    async def run(self, price: int) -> str:
        payments = workflow.create_nexus_client(service=Payments, endpoint="payments")
        fee = await payments.execute_operation(Payments.quote_fee, price)
        try:
            return await payments.execute_operation(Payments.charge, price + fee)
        except NexusOperationError as error:
            return f"declined: {error.__cause__}"
