import { scheduleActivity } from '@temporalio/workflow';

// A Decimal travels as a string, and a DateTime as RFC 3339 text, which is how a Date is sent.
interface Charge {
  order_id: string;
  amount: string | number;
  placed_at?: Date | string;
}

interface Payment {
  payment_id: string;
  amount: string;
  settles_at: string;
}

function charge(input: Charge): Promise<Payment> {
  return scheduleActivity('acme.billing.charge_payment.v1', [input], {
    taskQueue: 'acme.billing',
    startToCloseTimeout: '30s',
  });
}

export function checkout(): Promise<Payment[]> {
  return Promise.all([
    charge({
      order_id: 'ts-1',
      amount: '1234.567890123456789012345678901230',
      placed_at: new Date(Date.UTC(2030, 0, 31, 9, 0, 0, 123)),
    }),
    charge({ order_id: 'ts-2', amount: 0.1, placed_at: '2030-01-31T09:00:00.000001+05:30' }),
  ]);
}
