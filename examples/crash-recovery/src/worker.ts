// A worker process, forked by scenario.ts, which it tells of every activity that it executes.

import { DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker';
import { createActivities } from './activities';

async function main(address: string, taskQueue: string, mode: string): Promise<void> {
  Runtime.install({ logger: new DefaultLogger('WARN') });
  const worker = await Worker.create({
    connection: await NativeConnection.connect({ address }),
    taskQueue,
    workflowsPath: require.resolve('./workflows'),
    activities: createActivities((execution) => process.send?.(execution), mode === 'stall'),
    maxHeartbeatThrottleInterval: '500 ms',
    stickyQueueScheduleToStartTimeout: '1 second',
  });
  await worker.run();
}

process.on('disconnect', () => process.exit());
void main(process.argv[2], process.argv[3], process.argv[4]);
