import { heartbeat, sleep } from '@temporalio/activity';
import { randomUUID } from 'node:crypto';

/** One execution of an activity. Its receipt is random, so a second one could not pass for it. */
export interface Execution {
  activity: string;
  receipt: string;
}

export type Activities = ReturnType<typeof createActivities>;

export function createActivities(report: (execution: Execution) => void, stallPacking: boolean) {
  async function execute(activity: string): Promise<string> {
    const receipt = `${activity}-${randomUUID().slice(0, 8)}`;
    report({ activity, receipt });
    return receipt;
  }

  return {
    reserve: () => execute('reserve'),
    charge: () => execute('charge'),
    ship: () => execute('ship'),
    async pack(): Promise<string> {
      const receipt = await execute('pack');
      // The worker that is to be killed never gets past this, so the crash always lands here.
      while (stallPacking) {
        heartbeat();
        await sleep(200);
      }
      return receipt;
    },
  };
}
