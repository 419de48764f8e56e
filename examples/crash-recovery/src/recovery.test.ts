import assert from 'node:assert/strict';
import { test } from 'node:test';
import type { Execution } from './activities';
import { NOTE, crashAndRecover } from './scenario';

const OPTIONS = { timeout: 180_000 };
const names = (executions: Execution[]) => executions.map(({ activity }) => activity);

async function assertRecovers(db?: string): Promise<void> {
  const { result, history, before, after } = await crashAndRecover(db, () => {});

  // Only the activity that the crash interrupted runs a second time.
  assert.deepEqual(names(before), ['reserve', 'charge', 'pack']);
  assert.deepEqual(names(after), ['pack', 'ship']);
  assert.deepEqual(result, {
    receipts: [before[0], before[1], ...after].map(({ receipt }) => receipt),
    notes: [NOTE],
  });

  const events = history.events ?? [];
  assert.equal(events.filter((event) => event.activityTaskCompletedEventAttributes).length, 4);
  assert.equal(events.filter((event) => event.timerFiredEventAttributes).length, 1);
  assert.deepEqual(
    events.map((event) => Number(event.eventId)),
    events.map((_, index) => index + 1),
  );
}

test('an order survives the crash on SQLite', OPTIONS, () => assertRecovers());

test('an order survives the crash on Postgres', OPTIONS, async () => {
  assert.ok(process.env.POSTGRES_URL, 'set POSTGRES_URL, or run `make test`');
  await assertRecovers(process.env.POSTGRES_URL);
});
