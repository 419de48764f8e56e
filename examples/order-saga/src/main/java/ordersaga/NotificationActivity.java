package ordersaga;

import io.temporal.activity.ActivityInterface;

@ActivityInterface
public interface NotificationActivity {
  void sendConfirmation(Order order);

  void retractConfirmation(Order order);
}
