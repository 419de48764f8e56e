import { Connection } from '@temporalio/client';
import { type ChildProcess, fork, spawn } from 'node:child_process';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import type { Execution } from './activities';

const TT_PERSIST = process.env.TT_PERSIST ?? join(__dirname, '../../../.venv/bin/tt-persist');

export async function freePort(): Promise<number> {
  const listener = createServer().listen(0, '127.0.0.1');
  await once(listener, 'listening');
  const { port } = listener.address() as AddressInfo;
  await once(listener.close(), 'close');
  return port;
}

/** A server and a worker, which live and die together. */
export class Deployment {
  readonly executions: Execution[] = [];
  private readonly children: ChildProcess[] = [];
  private reportDeath!: (error: Error) => void;
  private readonly death = new Promise<Error>((resolve) => (this.reportDeath = resolve));
  private connection?: Connection;

  async startServer(db: string, port: number): Promise<Connection> {
    const flags = ['serve', '--db', db, '--port', String(port), '--log-level', 'warn'];
    this.adopt('server', spawn(TT_PERSIST, flags, { stdio: ['ignore', 'ignore', 'inherit'] }));
    while (!this.connection) {
      await this.unlessDead(setTimeout(200));
      const address = `127.0.0.1:${port}`;
      this.connection = await Connection.connect({ address, connectTimeout: '1 second' }).catch(
        () => undefined,
      );
    }
    return this.connection;
  }

  startWorker(port: number, taskQueue: string, mode: 'stall' | 'work'): ChildProcess {
    const worker = fork(require.resolve('./worker'), [`127.0.0.1:${port}`, taskQueue, mode]);
    worker.on('message', (execution: Execution) => this.executions.push(execution));
    this.adopt('worker', worker);
    return worker;
  }

  /** Waits for `work`, but fails at once if the server or the worker exits. */
  async unlessDead<T>(work: Promise<T>): Promise<T> {
    return Promise.race([work, this.death.then((error) => Promise.reject(error))]);
  }

  async until(condition: () => boolean): Promise<void> {
    while (!condition()) await this.unlessDead(setTimeout(50));
  }

  /** SIGKILL: neither process gets to flush anything. */
  async kill(): Promise<void> {
    await Promise.all(this.children.map((child) => child.kill('SIGKILL') && once(child, 'close')));
    await this.connection?.close();
  }

  private adopt(name: string, child: ChildProcess): void {
    this.children.push(child);
    child.on('error', this.reportDeath);
    child.on('exit', (code) => this.reportDeath(new Error(`The ${name} exited (status ${code}).`)));
  }
}
