package ordersaga;

public record NotificationActivityImpl(Ledger ledger) implements NotificationActivity {
  @Override
  public void sendConfirmation(Order order) {
    ledger.record(order, "confirmed");
  }

  @Override
  public void retractConfirmation(Order order) {
    ledger.undo(order, "confirmed", "retracted");
  }
}
