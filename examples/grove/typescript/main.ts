import { randomUUID } from 'node:crypto';
import { Client } from '@temporalio/client';
import { NativeConnection, Worker } from '@temporalio/worker';
import { checkout } from './workflows';

async function main(): Promise<void> {
  const address = process.env.TEMPORAL_ADDRESS ?? '127.0.0.1:7233';
  const connection = await NativeConnection.connect({ address });
  const taskQueue = 'checkout';
  const workflowsPath = require.resolve('./workflows');
  const worker = await Worker.create({ connection, taskQueue, workflowsPath });
  const client = new Client({ connection });
  const payments = await worker.runUntil(
    client.workflow.execute(checkout, { taskQueue, workflowId: `checkout-${randomUUID()}` }),
  );
  console.log(JSON.stringify(payments, null, 2));
  await connection.close();
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
