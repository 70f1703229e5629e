package io.tensorckpt.fuzz;

import static java.util.stream.Collectors.groupingBy;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.io.RandomAccessFile;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/**
 * In a directory scan, a truncated file yields the same tensors as the intact file, or a truncation
 * error.
 */
class TruncatedFixturesTest {
  /**
   * A larger file is truncated at every length near its ends, and at a sample of the other lengths.
   */
  private static final int MAX_EXHAUSTIVE_BYTES = Integer.getInteger("cuts.large", 256);

  private static final int END_BYTES = 40;
  private static final int SAMPLE_STEP = 151;

  /** A shorter prefix may not identify the format, so any error is accepted. */
  private static final int SIGNATURE_BYTES = 32;

  private static final int TAR_HEADER_BYTES = 512;

  /** Lengths that leave a valid file: between two arrays, or before an ONNX model's functions. */
  private static final Map<String, List<Integer>> VALID_TRUNCATION_LENGTHS =
      Map.of("numpy/twice.npy", List.of(224), "onnx/structure.onnx", List.of(575, 586, 603));

  @Test
  void reportsTruncationOfEveryFixture(@TempDir Path tempDirectory) throws IOException {
    List<FixtureCopy> fixtures = FixtureCopy.copyAll(tempDirectory);
    assertThat(fixtures).hasSizeGreaterThan(100);
    List<String> failures =
        List.copyOf(fixtures.stream().collect(groupingBy(FixtureCopy::directory)).values())
            .parallelStream()
            .flatMap(
                siblings -> siblings.stream().flatMap(fixture -> collectFailures(fixture).stream()))
            .toList();
    assertThat(failures).isEmpty();
  }

  private static List<String> collectFailures(FixtureCopy fixture) {
    LoadResult intact = fixture.load(false);
    assertThat(intact.error()).isNull();
    List<String> failures = new ArrayList<>();
    try (RandomAccessFile file = new RandomAccessFile(fixture.file().toFile(), "rw")) {
      int size = fixture.originalContent().length;
      for (int length = size - 1; length >= 0; length--) {
        if (size <= MAX_EXHAUSTIVE_BYTES
            || Math.min(length, size - length) < END_BYTES
            || length % SAMPLE_STEP == 0) {
          file.setLength(length);
          LoadResult truncated = fixture.load(false);
          if (!truncated.equals(intact) && !isExpectedResult(fixture, length, truncated)) {
            failures.add(fixture.name() + " truncated to " + length + ": " + truncated.error());
          }
        }
      }
      Files.write(fixture.file(), fixture.originalContent());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return failures;
  }

  private static boolean isExpectedResult(FixtureCopy fixture, int length, LoadResult truncated) {
    if (truncated.error() == null) {
      return VALID_TRUNCATION_LENGTHS.getOrDefault(fixture.name(), List.of()).contains(length);
    }
    return length < (fixture.name().endsWith(".tar") ? TAR_HEADER_BYTES : SIGNATURE_BYTES)
        || (truncated.error().contains("truncated")
            && truncated.error().contains(fixture.file().toString()));
  }
}
