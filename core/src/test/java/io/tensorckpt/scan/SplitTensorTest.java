package io.tensorckpt.scan;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.tensorckpt.testing.Rows;
import io.tensorckpt.view.ViewRow;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** A tensor of more than 2^25 elements is split among tasks, whose states are then merged. */
class SplitTensorTest {
  private static final int COLUMN_COUNT = 8192;
  private static final int FIRST_SEGMENT_ROW_COUNT = 4096;
  private static final int ROW_COUNT = FIRST_SEGMENT_ROW_COUNT + 512;

  /** Outside the two rows of zeros, the number of elements of magnitude 1 and of magnitude 2. */
  private static final long ONE_COUNT = 4095L * COLUMN_COUNT;

  private static final long TWO_COUNT = 511L * COLUMN_COUNT;

  @TempDir static Path run;
  private static Path firstStep;

  @BeforeAll
  static void saveSteps() throws IOException {
    firstStep = saveStep(1);
    saveStep(2);
    saveStep(3);
  }

  /** Saves bfloat16 values of alternating sign, with magnitude {@code step} and then twice that. */
  private static Path saveStep(int step) throws IOException {
    byte[] header =
        "{\"w\": {\"dtype\": \"BF16\", \"shape\": [%s, %s], \"data_offsets\": [0, %s]}}"
            .formatted(ROW_COUNT, COLUMN_COUNT, 2L * ROW_COUNT * COLUMN_COUNT)
            .getBytes(StandardCharsets.UTF_8);
    byte[] firstRow = encodeRow(step);
    byte[] lastRow = encodeRow(2 * step);
    Path file = run.resolve("step-" + step + ".safetensors");
    try (OutputStream out = Files.newOutputStream(file)) {
      out.write(
          ByteBuffer.allocate(8).order(ByteOrder.LITTLE_ENDIAN).putLong(header.length).array());
      out.write(header);
      for (int row = 0; row < ROW_COUNT; row++) {
        if (row == 5 || row == 4500) {
          out.write(new byte[firstRow.length]);
        } else {
          out.write(row < FIRST_SEGMENT_ROW_COUNT ? firstRow : lastRow);
        }
      }
    }
    return file;
  }

  private static byte[] encodeRow(float magnitude) {
    ByteBuffer row = ByteBuffer.allocate(2 * COLUMN_COUNT).order(ByteOrder.LITTLE_ENDIAN);
    for (int column = 0; column < COLUMN_COUNT; column++) {
      row.putShort((short) (Float.floatToIntBits(column % 2 == 0 ? magnitude : -magnitude) >> 16));
    }
    return row.array();
  }

  @Test
  void quantilesAndHistogramCoverAllSegments() {
    ViewRow row =
        Rows.of(
                firstStep,
                "view=stats",
                "maxPartitionBytes=1m",
                "quantiles=0.05,0.06,0.5,0.94,0.95",
                "histogram=5",
                "histogramRange=-2.5,2.5")
            .get(0);
    assertThat(row.get("quantiles")).isEqualTo(List.of(-2.0, -1.0, 0.0, 1.0, 2.0));
    assertThat(row.get("histogram"))
        .isEqualTo(
            List.of(TWO_COUNT / 2, ONE_COUNT / 2, 2L * COLUMN_COUNT, ONE_COUNT / 2, TWO_COUNT / 2));
  }

  @Test
  void deadRowsAreFoundInAllSegments() {
    assertThat(
            Rows.formatRows(Rows.of(firstStep, "view=findings", "maxPartitionBytes=1m"), "message"))
        .anySatisfy(message -> assertThat(message).contains("2 rows of zeros", "5, 4500"));
  }

  @Test
  void sharedDiffsCoverAllSegments() {
    List<ViewRow> rows = Rows.of(run, "view=diff", "consecutive=true", "maxPartitionBytes=1m");
    assertThat(rows)
        .hasSize(2)
        .allSatisfy(row -> {
          assertThat(row.getLong("changed")).isEqualTo(ONE_COUNT + TWO_COUNT);
          assertThat(row.getDouble("max_abs_diff")).isEqualTo(2);
          assertThat(row.getDouble("l2_diff"))
              .isCloseTo(Math.sqrt((double) (ONE_COUNT + 4 * TWO_COUNT)), within(1e-6));
        });
  }
}
