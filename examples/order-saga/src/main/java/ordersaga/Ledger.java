package ordersaga;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.nio.file.StandardOpenOption.APPEND;
import static java.nio.file.StandardOpenOption.CREATE;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URLEncoder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;

/**
 * Stands in for the payment provider, the warehouse and the mail service: one file per order,
 * outside any worker. Like theirs, its operations can be repeated without a second effect.
 */
public record Ledger(Path folder, String worker) {
  public record Entry(String action, String worker) {}

  public void record(Order order, String action) {
    if (!actions(order).contains(action)) {
      try {
        Files.writeString(file(order), action + "\t" + worker + "\n", CREATE, APPEND);
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }
  }

  /** Does nothing if the action never took effect. */
  public void undo(Order order, String action, String compensation) {
    if (actions(order).contains(action)) {
      record(order, compensation);
    }
  }

  public List<String> actions(Order order) {
    return entries(order).stream().map(Entry::action).toList();
  }

  public List<Entry> entries(Order order) {
    try {
      List<String> lines = Files.exists(file(order)) ? Files.readAllLines(file(order)) : List.of();
      return lines.stream().map(line -> line.split("\t")).map(f -> new Entry(f[0], f[1])).toList();
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private Path file(Order order) {
    return folder.resolve(URLEncoder.encode(order.id(), UTF_8) + ".ledger");
  }
}
