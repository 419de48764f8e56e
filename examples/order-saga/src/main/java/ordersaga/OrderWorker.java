package ordersaga;

import io.temporal.client.WorkflowClient;
import io.temporal.client.WorkflowClientOptions;
import io.temporal.serviceclient.WorkflowServiceStubs;
import io.temporal.serviceclient.WorkflowServiceStubsOptions;
import io.temporal.worker.Worker;
import io.temporal.worker.WorkerFactory;
import io.temporal.worker.WorkerOptions;
import java.nio.file.Path;
import java.time.Duration;

/** A worker process. It holds nothing that another could not rebuild from the server. */
public final class OrderWorker {
  /** Arguments: the server's address, the ledger's folder, a name, the workflow's class. */
  public static void main(String[] arguments) throws ClassNotFoundException {
    Ledger ledger = new Ledger(Path.of(arguments[1]), arguments[2]);
    WorkerFactory factory = WorkerFactory.newInstance(connect(arguments[0], ledger.worker()));
    Worker worker =
        factory.newWorker(
            OrderWorkflow.TASK_QUEUE,
            WorkerOptions.newBuilder()
                // How long an order waits for the worker that had it last, in case that one died.
                .setStickyQueueScheduleToStartTimeout(Duration.ofSeconds(1))
                .build());
    worker.registerWorkflowImplementationTypes(Class.forName(arguments[3]));
    worker.registerActivitiesImplementations(
        new PaymentActivityImpl(ledger),
        new InventoryActivityImpl(ledger),
        new NotificationActivityImpl(ledger));
    factory.start();
  }

  static WorkflowClient connect(String address, String identity) {
    // The first call and the first query each wait for a JVM to warm up, slowly on a busy machine.
    Duration patience = Duration.ofMinutes(1);
    return WorkflowClient.newInstance(
        WorkflowServiceStubs.newServiceStubs(
            WorkflowServiceStubsOptions.newBuilder()
                .setRpcQueryTimeout(patience)
                .setSystemInfoTimeout(patience)
                .setTarget(address)
                .build()),
        WorkflowClientOptions.newBuilder().setIdentity(identity).build());
  }
}
