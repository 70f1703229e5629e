package io.tensorckpt.write;

import static io.tensorckpt.write.WriteOptions.Format.PADDLE;
import static io.tensorckpt.write.WriteOptions.Format.SAFETENSORS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.ExpectedValues;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Phaser;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

/** Overlapping writers to one directory. */
class ConcurrentWriteTest {
  @TempDir Path root;

  @Test
  void secondCommitFailsWithConflict() {
    WriteRunner first =
        WriteRunner.to(root, SAFETENSORS)
            .afterTasks(() -> tryWrite(WriteRunner.to(root, SAFETENSORS), createTensors(1, 2)));
    assertThatThrownBy(() -> first.write(createTensors(0, 2)))
        .isInstanceOf(ConcurrentWriteException.class)
        .hasMessageContaining("another writer");
    assertHolds(root, createTensors(1, 2));
  }

  @ParameterizedTest
  @EnumSource
  void laterWriteAtAnyStepLeavesValidCheckpoint(WriteOptions.Format format) throws IOException {
    int step = 0;
    for (List<Boolean> outcomes = new ArrayList<>(); outcomes.size() == step; step++) {
      Path output = createOutput("" + step, format);
      Runnable second =
          () -> {
            // Paddle's format cannot be overwritten.
            boolean isRejected = Files.exists(output.resolve("__model__"));
            outcomes.add(
                !isRejected && tryWrite(WriteRunner.to(output, format), createTensors(1, 2)));
          };
      boolean firstWon =
          tryWrite(
              WriteRunner.to(output, format).with(FaultInjector.runBeforeChange(step, second)),
              createTensors(0, 2));
      boolean secondWon = outcomes.size() > step && outcomes.get(step);
      assertThat(firstWon || secondWon).as("before step %d", step).isTrue();
      assertHolds(output, createTensors(secondWon ? 1 : 0, 2));
    }
    assertThat(step).isGreaterThan(5);
  }

  /** The first pauses at one step, the second runs to a step, the first ends, the second ends. */
  @ParameterizedTest
  @CsvSource({"SAFETENSORS, 1", "SAFETENSORS, 2", "PADDLE, 2"})
  void exactlyOneCommitsInEveryInterleaving(WriteOptions.Format format, int tensorCount)
      throws IOException {
    for (int firstStep = 0; firstStep < 11; firstStep++) {
      for (int secondStep = 0; secondStep < 8; secondStep++) {
        Path output = createOutput(firstStep + "-" + secondStep, format);
        CompletableFuture<Void> secondStaged = new CompletableFuture<>();
        CompletableFuture<Void> firstPaused = new CompletableFuture<>();
        CompletableFuture<Void> secondPaused = new CompletableFuture<>();
        CompletableFuture<Void> firstEnded = new CompletableFuture<>();
        CompletableFuture<Boolean> second =
            startWrite(
                WriteRunner.to(output, format)
                    .afterTasks(() -> signalAndAwait(secondStaged, firstPaused))
                    .with(
                        FaultInjector.runBeforeChange(
                            secondStep, () -> signalAndAwait(secondPaused, firstEnded))),
                createTensors(1, tensorCount));
        var unused = second.whenComplete((result, failure) -> secondPaused.complete(null));
        await(secondStaged);
        boolean firstWon =
            tryWrite(
                WriteRunner.to(output, format)
                    .with(
                        FaultInjector.runBeforeChange(
                            firstStep, () -> signalAndAwait(firstPaused, secondPaused))),
                createTensors(0, tensorCount));
        firstPaused.complete(null);
        firstEnded.complete(null);

        assertThat(await(second))
            .as("steps %d and %d", firstStep, secondStep)
            .isNotEqualTo(firstWon);
        assertHolds(output, createTensors(firstWon ? 0 : 1, tensorCount));
      }
    }
  }

  @ParameterizedTest
  @CsvSource({"2, 1", "2, 2", "4, 2"})
  void exactlyOneOfSimultaneousThreadsCommits(int writerCount, int tensorCount) throws IOException {
    for (int round = 0; round < 15; round++) {
      Path output = createOutput("" + round, SAFETENSORS);
      Phaser barrier = new Phaser(writerCount);
      List<CompletableFuture<Boolean>> writes = new ArrayList<>();
      for (int writer = 0; writer < writerCount; writer++) {
        Path sidecars = Files.createDirectories(root.resolve("sidecars-" + writer));
        Files.writeString(sidecars.resolve("config.json"), "{\"writer\": " + writer + "}");
        WriteOptions options =
            new WriteOptions(output.toString(), SAFETENSORS, 1, null, sidecars.toString(), false);
        CompletableFuture<Boolean> write =
            startWrite(
                new WriteRunner(options).afterTasks(barrier::arriveAndAwaitAdvance),
                createTensors(writer, tensorCount));
        writes.add(write.whenComplete((result, failure) -> barrier.forceTermination()));
      }
      List<Boolean> outcomes = writes.stream().map(ConcurrentWriteTest::await).toList();

      assertThat(outcomes).containsOnlyOnce(true);
      int winner = outcomes.indexOf(true);
      assertHolds(output, createTensors(winner, tensorCount));
      assertThat(output.resolve("config.json")).hasContent("{\"writer\": " + winner + "}");
    }
  }

  private Path createOutput(String name, WriteOptions.Format format) throws IOException {
    Path output = root.resolve(name);
    if (format != PADDLE) {
      SafetensorsBuilder.ofNames("old").save(output.resolve("model.safetensors"));
    }
    return output;
  }

  private static void signalAndAwait(
      CompletableFuture<Void> signal, CompletableFuture<Void> awaited) {
    signal.complete(null);
    await(awaited);
  }

  private static <T> T await(CompletableFuture<T> future) {
    return future.orTimeout(1, TimeUnit.MINUTES).join();
  }

  private static CompletableFuture<Boolean> startWrite(
      WriteRunner writes, Map<String, Tensor> tensors) {
    return CompletableFuture.supplyAsync(
        () -> tryWrite(writes, tensors), task -> new Thread(task).start());
  }

  /** Returns false for a conflict. Any other failure is thrown. */
  private static boolean tryWrite(WriteRunner writes, Map<String, Tensor> tensors) {
    try {
      writes.write(tensors);
      return true;
    } catch (ConcurrentWriteException conflict) {
      assertThat(conflict).hasNoCause();
      return false;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static void assertHolds(Path directory, Map<String, Tensor> tensors) {
    ExpectedValues.assertLoads(directory, ExpectedValues.formatLines(tensors));
  }

  /** Each tensor fills a shard. */
  private static Map<String, Tensor> createTensors(int writer, int tensorCount) {
    Map<String, Tensor> tensors = new TreeMap<>();
    for (int i = 0; i < tensorCount; i++) {
      tensors.put("t" + i, WriteRunner.createRandomTensor(DType.INT8, 600 + 10 * writer + i));
    }
    return tensors;
  }
}
