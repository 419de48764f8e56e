package ordersaga;

import io.temporal.client.WorkflowClient;
import io.temporal.client.WorkflowOptions;
import io.temporal.client.WorkflowStub;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** A tt-persist server and workers as child processes, and a client that places orders. */
final class Shop implements AutoCloseable {
  private static final String TT_PERSIST =
      System.getenv().getOrDefault("TT_PERSIST", "../../.venv/bin/tt-persist");
  private static final InetAddress LOOPBACK = InetAddress.getLoopbackAddress();

  final Ledger ledger;
  final WorkflowClient client;
  private final String address;
  private final List<Process> processes = new ArrayList<>();

  /** Keeps the database and the ledger in {@code folder}. */
  Shop(Path folder) throws IOException, InterruptedException {
    int port;
    try (ServerSocket probe = new ServerSocket(0, 1, LOOPBACK)) {
      port = probe.getLocalPort();
    }
    String db = "sqlite:///" + folder.resolve("orders.db").toAbsolutePath();
    Process server = launch(TT_PERSIST, "serve", "--db=" + db, "--port=" + port, "--log-level=warn");
    while (!listens(port)) {
      if (!server.isAlive()) {
        throw new IOException("the server exited with status " + server.exitValue());
      }
      Thread.sleep(100);
    }
    address = "127.0.0.1:" + port;
    client = OrderWorker.connect(address, "shop");
    ledger = new Ledger(folder, "shop");
  }

  Process startWorker(String name, Class<? extends OrderWorkflow> workflow) throws IOException {
    return launch(
        Path.of(System.getProperty("java.home"), "bin", "java").toString(),
        "-XX:TieredStopAtLevel=1", // Starts sooner.
        "-classpath",
        System.getProperty("java.class.path"),
        OrderWorker.class.getName(),
        address,
        ledger.folder().toString(),
        name,
        workflow.getName());
  }

  /** SIGKILL: the process hands nothing over. */
  static void kill(Process process) {
    process.destroyForcibly().onExit().join();
  }

  OrderWorkflow place(Order order) {
    OrderWorkflow workflow =
        client.newWorkflowStub(
            OrderWorkflow.class,
            WorkflowOptions.newBuilder()
                .setWorkflowId(order.id())
                .setTaskQueue(OrderWorkflow.TASK_QUEUE)
                .build());
    WorkflowClient.start(workflow::processOrder, order);
    return workflow;
  }

  static OrderResult result(OrderWorkflow workflow) {
    return WorkflowStub.fromTyped(workflow).getResult(OrderResult.class);
  }

  static void awaitStatus(OrderWorkflow workflow, OrderStatus status) throws InterruptedException {
    while (workflow.getStatus() != status) {
      Thread.sleep(100);
    }
  }

  @Override
  public void close() {
    client.getWorkflowServiceStubs().shutdownNow();
    for (int index = processes.size() - 1; index >= 0; index--) {
      kill(processes.get(index));
    }
  }

  private Process launch(String... command) throws IOException {
    Process process =
        new ProcessBuilder(command)
            .redirectOutput(ProcessBuilder.Redirect.DISCARD)
            .redirectError(ProcessBuilder.Redirect.INHERIT)
            .start();
    processes.add(process);
    return process;
  }

  private static boolean listens(int port) {
    try (Socket socket = new Socket(LOOPBACK, port)) {
      return socket.isConnected();
    } catch (IOException refused) {
      return false;
    }
  }
}
