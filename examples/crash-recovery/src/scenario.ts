import { Client } from '@temporalio/client';
import { randomUUID } from 'node:crypto';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Execution } from './activities';
import { Deployment, freePort } from './processes';
import { addNote, fulfilOrder } from './workflows';

export const NOTE = 'leave it with the neighbour';

/** Runs an order across a crash, on `db` or else on a temporary SQLite file. */
export async function crashAndRecover(db: string | undefined, say: (line: string) => void) {
  const folder = await mkdtemp(join(tmpdir(), 'crash-recovery-'));
  db ??= `sqlite:///${join(folder, 'orders.db')}`;
  const port = await freePort();
  const workflowId = `order-${randomUUID()}`;
  const taskQueue = workflowId; // A queue of its own: the database may hold earlier runs.
  const announce = ({ activity, receipt }: Execution) => say(`  ran ${activity}: ${receipt}`);
  const [first, second] = [new Deployment(), new Deployment()];

  try {
    say('Starting a server and a worker');
    let client = new Client({ connection: await first.startServer(db, port) });
    first.startWorker(port, taskQueue, 'stall').on('message', announce);
    const order = await client.workflow.start(fulfilOrder, {
      workflowId,
      taskQueue,
      workflowTaskTimeout: '5 seconds',
    });
    await first.until(() => first.executions.some(({ activity }) => activity === 'pack'));

    await order.signal(addNote, NOTE);
    await first.kill();
    say('Killed both with SIGKILL: packing, a timer running, a signal just acknowledged');

    say('Starting a new server and a new worker');
    client = new Client({ connection: await second.startServer(db, port) });
    second.startWorker(port, taskQueue, 'work').on('message', announce);
    const recovered = client.workflow.getHandle<typeof fulfilOrder>(workflowId);
    const result = await second.unlessDead(recovered.result());
    await second.until(() => second.executions.some(({ activity }) => activity === 'ship'));

    const history = await recovered.fetchHistory();
    return { result, history, before: first.executions, after: second.executions };
  } finally {
    await Promise.all([first.kill(), second.kill()]);
    await rm(folder, { recursive: true });
  }
}
