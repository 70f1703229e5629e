package io.tensorckpt.spark.view;

import static io.tensorckpt.spark.Queries.collectLines;
import static io.tensorckpt.spark.Queries.read;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import org.apache.commons.codec.digest.DigestUtils;
import org.apache.spark.scheduler.DAGScheduler;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ViewsTest {
  @TempDir Path directory;

  @Test
  void statsDescribeTheFiniteValues() throws IOException {
    new SafetensorsBuilder()
        .withTensor("w", 0, Double.NaN, -3, 4, Double.NEGATIVE_INFINITY, -1)
        .withTensor("empty")
        .save(directory.resolve("m.pt"));
    Dataset<Row> stats = read(directory, "view=stats", "quantiles=0.5", "histogram=2");
    assertThat(
            collectLines(
                stats,
                "concat_ws('/', nans, infs, zeros)",
                "min",
                "max",
                "round(mean, 5)",
                "round(std * std, 5)",
                "round(l2_norm * l2_norm, 4)",
                "quantiles[0]"))
        .containsExactly("1/1/1 -3.0 4.0 0.0 6.5 26.0 -0.5", "0/0/0 null null null null null null");
    assertThat(collectLines(stats.where("name = 'w'"), "string(histogram)"))
        .containsExactly("[3, 1]");
  }

  @Test
  void theHashIsOfTheDataAsSeen() throws IOException {
    new SafetensorsBuilder().withTensor("w", 1).save(directory.resolve("m.pt"));
    assertThat(
            collectLines(read(directory, "view=stats", "sha256=true", "cast=bfloat16"), "sha256"))
        .containsExactly(DigestUtils.sha256Hex(new byte[] {(byte) 0x80, 0x3f}));
  }

  @Test
  void filesAccountsForEveryFile() throws IOException {
    SafetensorsBuilder.ofNames("a", "b").save(directory.resolve("good.safetensors"));
    SafetensorsBuilder.truncateLastByte(
        SafetensorsBuilder.ofNames("a").save(directory.resolve("cut.safetensors")));
    SafetensorsBuilder.ofNames("a").save(directory.resolve("m-00001-of-00002.safetensors"));
    Files.writeString(directory.resolve("config.json"), "{}");
    Files.writeString(directory.resolve("tf_model.pte"), "weights");
    assertThat(
            collectLines(
                read(directory, "view=files"),
                "substring_index(file, '/', -1)",
                "status",
                "format",
                "tensors",
                "message IS NOT NULL"))
        .containsExactlyInAnyOrder(
            "good.safetensors ok safetensors 2 false",
            "cut.safetensors error safetensors null true",
            "m-00001-of-00002.safetensors ok safetensors null true",
            "m-00002-of-00002.safetensors error null null true",
            "config.json skipped null null true",
            "tf_model.pte unsupported ExecuTorch null true");
  }

  @Test
  void metadataComesFromTheIndexAndItsShards() throws IOException {
    SafetensorsBuilder.ofNames("a").save(directory.resolve("shard"));
    Files.writeString(
        directory.resolve("model.safetensors.index.json"),
        "{\"metadata\": {\"total_size\": 8}, \"weight_map\": {\"a\": \"shard\"}}");
    assertThat(
            collectLines(
                read(directory, "view=metadata"), "key", "type", "value", "file LIKE '%shard'"))
        .containsExactly("total_size int 8 false", "format string pt true");
  }

  @Test
  void theTreeHasTotalsParentsFirst() throws IOException {
    SafetensorsBuilder.ofNames("h.0.w", "h.1", "h.0.w.scale").save(directory.resolve("m.pt"));
    assertThat(
            collectLines(
                read(directory, "view=tree"),
                "depth",
                "path",
                "kind",
                "tensors",
                "numel",
                "nbytes"))
        .containsExactly(
            "0  map 3 6 24",
            "1 h list 3 6 24",
            "2 h.0 map 2 4 16",
            "3 h.0.w map 2 4 16",
            "3 h.0.w tensor 1 2 8",
            "4 h.0.w.scale tensor 1 2 8",
            "2 h.1 tensor 1 2 8");
  }

  @Test
  void splitTensorHasSameStatistics() throws IOException {
    double[] values = new Random(1).doubles(100_000, -1, 3).toArray();
    Shape twoSegments = Shape.of((1 << 25) + 999);
    new SafetensorsBuilder()
        .withTensor("w", DType.BFLOAT16, twoSegments, values)
        .save(directory.resolve("m.pt"));
    // A hash cannot be divided, so asking for one keeps the tensor in a single task.
    Dataset<Row> stats = read(directory, "view=stats", "quantiles=0.9999", "sha256=true");
    List<Object> shared = collectCells(stats.drop("sha256"), 2);
    assertThat(collectCells(stats, 1)).containsSubsequence(shared);
    assertThat(shared).contains(twoSegments.numel() - values.length);
  }

  private static List<Object> collectCells(Dataset<Row> query, int expectedJobs) {
    DAGScheduler scheduler = query.sparkSession().sparkContext().dagScheduler();
    int before = scheduler.numTotalJobs();
    Row row = query.collectAsList().get(0);
    assertThat(scheduler.numTotalJobs() - before).isEqualTo(expectedJobs);
    return IntStream.range(0, row.size()).mapToObj(row::get).toList();
  }
}
