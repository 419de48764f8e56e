package ordersaga;

import io.temporal.activity.ActivityInterface;

@ActivityInterface
public interface InventoryActivity {
  void reserve(Order order);

  void release(Order order);

  void ship(Order order);
}
