package ordersaga;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.temporal.client.WorkflowFailedException;
import io.temporal.client.WorkflowStub;
import java.nio.file.Path;
import ordersaga.Order.Card;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** Every path through the saga, with two workers sharing the queue. */
@Timeout(120)
class OrderSagaTest {
  private static Shop shop;

  @BeforeAll
  static void open(@TempDir Path folder) throws Exception {
    shop = new Shop(folder);
    shop.startWorker("a", OrderWorkflowImpl.class);
    shop.startWorker("b", OrderWorkflowImpl.class);
  }

  @AfterAll
  static void close() {
    shop.close();
  }

  @Test
  void aPaymentThatTimesOutTwiceIsTakenOnce() {
    assertOutcome(
        new Order("retried", 1, Card.TIMES_OUT_TWICE, 1),
        new OrderResult(OrderStatus.SHIPPED, ""),
        "reserved, charged, no answer to attempt 1, no answer to attempt 2, confirmed, shipped");
  }

  @Test
  void aPaymentIsGivenUpAndRefundedAfterThreeAttempts() {
    assertOutcome(
        new Order("unanswered", 1, Card.ALWAYS_TIMES_OUT, 1),
        new OrderResult(OrderStatus.FAILED, "the payment provider did not answer"),
        "reserved, charged, no answer to attempt 1, no answer to attempt 2,"
            + " no answer to attempt 3, refunded, released");
  }

  @Test
  void aDeclinedCardReleasesTheStock() {
    assertOutcome(
        new Order("declined", 1, Card.DECLINED, 1),
        new OrderResult(OrderStatus.FAILED, "the card was declined"),
        "reserved, released");
  }

  @Test
  void nothingIsChargedWhenOutOfStock() {
    assertOutcome(
        new Order("large", 11, Card.GOOD, 1),
        new OrderResult(OrderStatus.FAILED, "out of stock"),
        "");
  }

  @Test
  void cancellingTheWorkflowItselfCompensatesToo() throws Exception {
    Order order = new Order("cancelled", 1, Card.GOOD, 3600);
    OrderWorkflow workflow = shop.place(order);
    Shop.awaitStatus(workflow, OrderStatus.HOLDING);
    WorkflowStub.fromTyped(workflow).cancel();

    assertThrows(WorkflowFailedException.class, () -> Shop.result(workflow));
    assertEquals("reserved, charged, confirmed, retracted, refunded, released", actions(order));
  }

  private static void assertOutcome(Order order, OrderResult result, String actions) {
    OrderWorkflow workflow = shop.place(order);
    assertEquals(result, Shop.result(workflow));
    assertEquals(result.status(), workflow.getStatus());
    assertEquals(actions, actions(order));
  }

  private static String actions(Order order) {
    return String.join(", ", shop.ledger.actions(order));
  }
}
