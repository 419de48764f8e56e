package ordersaga;

import io.temporal.activity.ActivityInterface;

@ActivityInterface
public interface PaymentActivity {
  void charge(Order order);

  void refund(Order order);
}
