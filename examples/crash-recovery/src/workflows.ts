import { defineSignal, proxyActivities, setHandler, sleep } from '@temporalio/workflow';
import type { Activities } from './activities';

const { reserve, charge, ship } = proxyActivities<Activities>({ startToCloseTimeout: '1 minute' });
// Missing heartbeats are how the server learns that the worker died while packing.
const { pack } = proxyActivities<Activities>({
  startToCloseTimeout: '10 minutes',
  heartbeatTimeout: '3 seconds',
});

export const addNote = defineSignal<[string]>('addNote');

export interface Fulfilment {
  receipts: string[];
  notes: string[];
}

export async function fulfilOrder(): Promise<Fulfilment> {
  const notes: string[] = [];
  setHandler(addNote, (note) => void notes.push(note));

  const reserved = await reserve();
  const charged = await charge();
  const [packed] = await Promise.all([pack(), sleep('5 seconds')]);
  return { receipts: [reserved, charged, packed, await ship()], notes };
}
