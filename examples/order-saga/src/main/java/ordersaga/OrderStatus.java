package ordersaga;

public enum OrderStatus {
  RESERVING,
  CHARGING,
  HOLDING,
  SHIPPING,
  COMPENSATING,
  SHIPPED,
  CANCELLED,
  FAILED
}
