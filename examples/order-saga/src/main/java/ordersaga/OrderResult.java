package ordersaga;

/** {@code reason} says why an order was cancelled or failed, and is empty if it shipped. */
public record OrderResult(OrderStatus status, String reason) {}
