package ordersaga;

import io.temporal.workflow.QueryMethod;
import io.temporal.workflow.SignalMethod;
import io.temporal.workflow.WorkflowInterface;
import io.temporal.workflow.WorkflowMethod;

@WorkflowInterface
public interface OrderWorkflow {
  String TASK_QUEUE = "order-processing-queue";

  @WorkflowMethod
  OrderResult processOrder(Order order);

  /** Has no effect once shipping has begun. */
  @SignalMethod
  void cancelOrder(String reason);

  @QueryMethod
  OrderStatus getStatus();
}
