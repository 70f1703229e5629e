package io.tensorckpt.write;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.FileSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class PartPlannerTest {
  private static final int FILE_BYTES = 3 << 20;

  private record Limits(long getMinPartBytes, boolean acceptsRanges) implements Concatenator {
    @Override
    public Optional<String> concatenate(List<Part> parts) {
      return Optional.empty();
    }
  }

  /** Tensors are random ranges of two files, of which one counts as staged. */
  @Test
  void segmentsJoinToTheFileAndRespectTheLimits(@TempDir Path directory) throws IOException {
    Random random = new Random(1);
    byte[] content = new byte[FILE_BYTES];
    random.nextBytes(content);
    List<StoredFile> files = new ArrayList<>();
    for (String name : List.of("staged", "source")) {
      files.add(
          TestCheckpoints.ACCESS
              .findFile("file:" + Files.write(directory.resolve(name), content))
              .orElseThrow());
    }
    int reusedCount = 0;
    int splitCount = 0;
    for (int round = 0; round < 100; round++) {
      Limits limits = random.nextBoolean() ? new Limits(1, false) : new Limits(100_000, true);
      List<TensorDescriptor> tensors = new ArrayList<>();
      ByteArrayOutputStream expected = new ByteArrayOutputStream();
      expected.write(content, 0, 100);
      for (int i = 0, offset = 0; i < 5; i++) {
        offset = random.nextBoolean() ? offset : 0;
        int length =
            Math.min(FILE_BYTES - offset, random.nextInt(FILE_BYTES << 2) >> random.nextInt(24));
        StoredFile file = files.get(random.nextInt(2));
        tensors.add(
            new TensorDescriptor(
                "t" + i,
                DType.UINT8,
                Shape.of(length),
                new FileSource(file, offset, length),
                file));
        expected.write(content, offset, length);
        offset += length;
      }
      List<PartPlanner.Segment> segments =
          PartPlanner.planSegments(
              new PlannedFile("shard-", Arrays.copyOf(content, 100), tensors),
              limits,
              400_000,
              files.get(0)::equals);
      ByteArrayOutputStream actual = new ByteArrayOutputStream();
      int start = -FILE_BYTES;
      for (PartPlanner.Segment segment : segments) {
        assertThat((long) actual.size() - start).isGreaterThanOrEqualTo(limits.getMinPartBytes);
        start = actual.size();
        if (segment instanceof PartPlanner.ReusedSegment reused) {
          assertThat(reused.part().path()).endsWith("staged");
          assertThat(limits.acceptsRanges || reused.part().length() == FILE_BYTES).isTrue();
          actual.write(content, (int) reused.part().offset(), (int) reused.part().length());
          reusedCount++;
        } else {
          appendFile(((PartPlanner.WrittenSegment) segment).file(), actual);
          assertThat(actual.size() - start).isBetween(1, 1_300_000);
          splitCount++;
        }
      }
      assertThat(Arrays.equals(actual.toByteArray(), expected.toByteArray())).isTrue();
    }
    assertThat(reusedCount).isGreaterThan(20);
    assertThat(splitCount).isGreaterThan(200);
  }

  private static void appendFile(PlannedFile file, ByteArrayOutputStream output)
      throws IOException {
    output.write(file.header());
    try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
      for (TensorDescriptor tensor : file.tensors()) {
        output.write(tensor.data().toArray(session, 0, (int) tensor.data().length()));
      }
    }
  }
}
