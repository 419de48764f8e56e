package ordersaga;

import java.nio.file.Files;
import java.nio.file.Path;
import ordersaga.Order.Card;

public final class Demo {
  public static void main(String[] arguments) throws Exception {
    try (Shop shop = new Shop(Files.createTempDirectory(Path.of("target"), "demo-"))) {
      Process firstWorker = shop.startWorker("worker-a", OrderWorkflowImpl.class);

      System.out.println("A payment times out twice, and is taken once:");
      Order retried = new Order("retried", 1, Card.TIMES_OUT_TWICE, 1);
      show(shop, retried, shop.place(retried));

      System.out.println("A card is declined, and the stock goes back:");
      Order declined = new Order("declined", 1, Card.DECLINED, 1);
      show(shop, declined, shop.place(declined));

      System.out.println("The worker is killed, the customer cancels, another worker undoes it:");
      Order cancelled = new Order("cancelled", 1, Card.GOOD, 3600);
      OrderWorkflow workflow = shop.place(cancelled);
      Shop.awaitStatus(workflow, OrderStatus.HOLDING);
      Shop.kill(firstWorker);
      workflow.cancelOrder("ordered by mistake");
      shop.startWorker("worker-b", OrderWorkflowImpl.class);
      show(shop, cancelled, workflow);
    }
  }

  private static void show(Shop shop, Order order, OrderWorkflow workflow) {
    OrderResult result = Shop.result(workflow);
    for (Ledger.Entry entry : shop.ledger.entries(order)) {
      System.out.printf("  %s  %s%n", entry.worker(), entry.action());
    }
    System.out.printf("  => %s %s%n%n", result.status(), result.reason());
  }
}
