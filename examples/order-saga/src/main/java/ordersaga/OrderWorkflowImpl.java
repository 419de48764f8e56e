package ordersaga;

import io.temporal.activity.ActivityOptions;
import io.temporal.common.RetryOptions;
import io.temporal.failure.ActivityFailure;
import io.temporal.failure.CanceledFailure;
import io.temporal.failure.TemporalFailure;
import io.temporal.workflow.Saga;
import io.temporal.workflow.Workflow;
import java.time.Duration;

public class OrderWorkflowImpl implements OrderWorkflow {
  private static final int UNLIMITED = 0;

  // Few attempts where money is taken; no limit where something is given back.
  private final PaymentActivity payments = stub(PaymentActivity.class, 3);
  private final PaymentActivity refunds = stub(PaymentActivity.class, UNLIMITED);
  private final InventoryActivity inventory = stub(InventoryActivity.class, 5);
  private final InventoryActivity returns = stub(InventoryActivity.class, UNLIMITED);
  private final NotificationActivity notifications = stub(NotificationActivity.class, 10);

  // A saga runs its compensations one at a time, the latest first.
  private final Saga saga = new Saga(new Saga.Options.Builder().setContinueWithError(true).build());
  private OrderStatus status = OrderStatus.RESERVING;
  private String cancelReason;

  @Override
  public OrderResult processOrder(Order order) {
    try {
      // Each compensation is added before its action, which may take effect and still time out.
      saga.addCompensation(returns::release, order);
      inventory.reserve(order);

      if (!cancelled()) {
        status = OrderStatus.CHARGING;
        saga.addCompensation(refunds::refund, order);
        payments.charge(order);
      }
      if (!cancelled()) {
        confirmIfNewOrder(order);
        status = OrderStatus.HOLDING;
        Workflow.await(Duration.ofSeconds(order.holdSeconds()), this::cancelled);
      }
      if (cancelled()) {
        return compensate(OrderStatus.CANCELLED, cancelReason);
      }

      status = OrderStatus.SHIPPING;
      inventory.ship(order);
      status = OrderStatus.SHIPPED;
      return new OrderResult(status, "");
    } catch (ActivityFailure failure) {
      String reason = ((TemporalFailure) failure.getCause()).getOriginalMessage();
      return compensate(OrderStatus.FAILED, reason);
    } catch (CanceledFailure cancellation) {
      compensate(OrderStatus.CANCELLED, "the workflow was cancelled");
      throw cancellation;
    }
  }

  @Override
  public void cancelOrder(String reason) {
    cancelReason = reason == null ? "no reason given" : reason;
  }

  @Override
  public OrderStatus getStatus() {
    return status;
  }

  /** Confirmations came in a later release. Orders that were past this point replay without. */
  void confirmIfNewOrder(Order order) {
    if (Workflow.getVersion("send-confirmation", Workflow.DEFAULT_VERSION, 1) == 1) {
      confirm(order);
    }
  }

  void confirm(Order order) {
    saga.addCompensation(notifications::retractConfirmation, order);
    notifications.sendConfirmation(order);
  }

  private boolean cancelled() {
    return cancelReason != null;
  }

  private OrderResult compensate(OrderStatus outcome, String reason) {
    status = OrderStatus.COMPENSATING;
    Workflow.newDetachedCancellationScope(saga::compensate).run();
    status = outcome;
    return new OrderResult(outcome, reason);
  }

  private static <T> T stub(Class<T> activities, int maximumAttempts) {
    RetryOptions retries =
        RetryOptions.newBuilder()
            .setInitialInterval(Duration.ofSeconds(1))
            .setBackoffCoefficient(2)
            .setMaximumInterval(Duration.ofSeconds(30))
            .setMaximumAttempts(maximumAttempts)
            .build();
    return Workflow.newActivityStub(
        activities,
        ActivityOptions.newBuilder()
            .setStartToCloseTimeout(Duration.ofSeconds(20))
            .setRetryOptions(retries)
            .build());
  }
}
