package io.tensorckpt.streaming;

import io.tensorckpt.audit.Gate;
import io.tensorckpt.audit.RunHistories;
import io.tensorckpt.audit.Summary;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.format.Json;
import io.tensorckpt.format.JsonValue;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * The progress of a stream. Spark stores it as an offset, and {@code watch --state} as a file.
 *
 * @param seen the IDs of the files that were emitted, and still existed at the last listing
 * @param context those of them that the next step is compared with
 * @param batchCheckpoints the entry file of each checkpoint that the batch ending here must read,
 *     by the checkpoint's path; empty if the batch was audited
 * @param pendingCheckpoints the same for the models that were listed, and wait for a later batch
 * @param histories by checkpoint of the context, the intervals of its run up to it
 * @param findings those of the batch that ends here, so that a replay needs no deleted file
 * @param summaries those of the same batch
 * @param runSummaries one for each run, over all batches so far
 */
public record StreamOffset(
    Set<String> seen,
    Set<String> context,
    Map<String, String> batchCheckpoints,
    Map<String, String> pendingCheckpoints,
    RunHistories histories,
    List<Finding> findings,
    List<Summary> summaries,
    List<Summary> runSummaries) {
  public static final StreamOffset START =
      new StreamOffset(
          Set.of(),
          Set.of(),
          Map.of(),
          Map.of(),
          RunHistories.EMPTY,
          List.of(),
          List.of(),
          List.of());

  /** Returns the summaries of the runs that do not pass {@code gate}, in any batch so far. */
  public List<Summary> findFailedRuns(Gate gate) {
    return new StreamSummaries(runSummaries, gate)
        .getAllSummaries().stream().filter(it -> !it.passed()).toList();
  }

  /** Returns a copy without verdicts, from which no checkpoint is read again. */
  public StreamOffset clearVerdicts() {
    return new StreamOffset(
        seen,
        context,
        batchCheckpoints,
        pendingCheckpoints,
        histories,
        List.of(),
        List.of(),
        List.of());
  }

  /** Returns one line, which is identical for equal offsets. */
  public String toJson() {
    try {
      return new String(
              Json.write(json -> StreamOffsetJson.writeOffset(this, json)), StandardCharsets.UTF_8)
          .replaceAll("\\R *", "");
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /**
   * @param description where it was stored, for error messages
   */
  public static StreamOffset parse(InputStream in, String description) throws IOException {
    return StreamOffsetJson.parseOffset(JsonValue.parse(in, description), description);
  }

  public static StreamOffset parse(String json) {
    try {
      return parse(
          new ByteArrayInputStream(json.getBytes(StandardCharsets.UTF_8)), "the stream's offset");
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
