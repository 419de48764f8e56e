package ordersaga;

import io.temporal.failure.ApplicationFailure;

public record InventoryActivityImpl(Ledger ledger) implements InventoryActivity {
  private static final int SHELF_SIZE = 10;

  @Override
  public void reserve(Order order) {
    if (order.quantity() > SHELF_SIZE) {
      throw ApplicationFailure.newNonRetryableFailure("out of stock", "OutOfStock");
    }
    ledger.record(order, "reserved");
  }

  @Override
  public void release(Order order) {
    ledger.undo(order, "reserved", "released");
  }

  @Override
  public void ship(Order order) {
    ledger.record(order, "shipped");
  }
}
