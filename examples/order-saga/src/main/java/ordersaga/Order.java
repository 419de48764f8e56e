package ordersaga;

/** {@code holdSeconds} is how long the paid order waits, open to cancellation, before it ships. */
public record Order(String id, int quantity, Card card, int holdSeconds) {
  /** Test cards, named for how the payment provider treats them. */
  public enum Card {
    GOOD,
    TIMES_OUT_TWICE,
    ALWAYS_TIMES_OUT,
    DECLINED
  }
}
