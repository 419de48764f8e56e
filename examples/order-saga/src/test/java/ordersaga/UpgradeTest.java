package ordersaga;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.temporal.testing.WorkflowReplayer;
import java.nio.file.Path;
import java.util.List;
import ordersaga.Order.Card;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

@Timeout(120)
class UpgradeTest {
  /** A shipped order, as tt-persist recorded it from a worker running BeforeConfirmations. */
  private static final String OLD_HISTORY = "before-confirmations.json";

  public static class BeforeConfirmations extends OrderWorkflowImpl {
    @Override
    void confirmIfNewOrder(Order order) {}
  }

  public static class WithoutGetVersion extends OrderWorkflowImpl {
    @Override
    void confirmIfNewOrder(Order order) {
      confirm(order);
    }
  }

  @Test
  void aHistoryFromBeforeTheChangeReplays() throws Exception {
    WorkflowReplayer.replayWorkflowExecutionFromResource(OLD_HISTORY, OrderWorkflowImpl.class);
  }

  @Test
  void itWouldNotReplayWithoutGetVersion() {
    Exception failure =
        assertThrows(
            RuntimeException.class,
            () ->
                WorkflowReplayer.replayWorkflowExecutionFromResource(
                    OLD_HISTORY, WithoutGetVersion.class));
    assertTrue(failure.getMessage().contains("NonDeterministic"), failure.getMessage());
  }

  @Test
  void aNewWorkerReplacesAKilledOldOne(@TempDir Path folder) throws Exception {
    try (Shop shop = new Shop(folder)) {
      Process oldWorker = shop.startWorker("old", BeforeConfirmations.class);
      Order earlier = new Order("earlier", 1, Card.GOOD, 3600);
      OrderWorkflow earlierWorkflow = shop.place(earlier);
      Shop.awaitStatus(earlierWorkflow, OrderStatus.HOLDING);
      Shop.kill(oldWorker);

      earlierWorkflow.cancelOrder("ordered by mistake");
      shop.startWorker("new", OrderWorkflowImpl.class);
      assertEquals(
          new OrderResult(OrderStatus.CANCELLED, "ordered by mistake"),
          Shop.result(earlierWorkflow));
      assertEquals(
          List.of("old reserved", "old charged", "new refunded", "new released"),
          shop.ledger.entries(earlier).stream().map(e -> e.worker() + " " + e.action()).toList());

      Order later = new Order("later", 1, Card.GOOD, 1);
      assertEquals(OrderStatus.SHIPPED, Shop.result(shop.place(later)).status());
      assertEquals(
          List.of("reserved", "charged", "confirmed", "shipped"), shop.ledger.actions(later));

      for (Order order : List.of(earlier, later)) {
        WorkflowReplayer.replayWorkflowExecution(
            shop.client.fetchHistory(order.id()), OrderWorkflowImpl.class);
      }
    }
  }
}
