package ordersaga;

import io.temporal.activity.Activity;
import io.temporal.failure.ApplicationFailure;
import ordersaga.Order.Card;

public record PaymentActivityImpl(Ledger ledger) implements PaymentActivity {
  @Override
  public void charge(Order order) {
    if (order.card() == Card.DECLINED) {
      throw ApplicationFailure.newNonRetryableFailure("the card was declined", "CardDeclined");
    }
    // The awkward kind of timeout: the provider has taken the money, and its answer is lost.
    ledger.record(order, "charged");
    int attempt = Activity.getExecutionContext().getInfo().getAttempt();
    if (order.card() == Card.ALWAYS_TIMES_OUT
        || (order.card() == Card.TIMES_OUT_TWICE && attempt <= 2)) {
      ledger.record(order, "no answer to attempt " + attempt);
      throw ApplicationFailure.newFailure("the payment provider did not answer", "NoAnswer");
    }
  }

  @Override
  public void refund(Order order) {
    ledger.undo(order, "charged", "refunded");
  }
}
