package io.tensorckpt.scan;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.engine.ReportRunner;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.report.Report;
import io.tensorckpt.report.TableSize;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.MockHub;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestArchives;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.IntStream;
import java.util.zip.ZipEntry;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** A verified audit downloads each byte once, and finds what an audit of local files finds. */
class DownloadedBytesTest {
  private static final int TOKEN_COUNT = 4000;
  private static final int WIDTH = 300;

  @TempDir static Path directory;
  private static Map<String, byte[]> model;

  @BeforeAll
  static void saveModel() throws IOException {
    double[] embedding = SafetensorsBuilder.generateGaussian(1, TOKEN_COUNT * WIDTH);
    for (int token = TOKEN_COUNT - 9; token < TOKEN_COUNT; token++) {
      System.arraycopy(embedding, (token - 1) * WIDTH, embedding, token * WIDTH, WIDTH);
    }
    SafetensorsBuilder builder =
        new SafetensorsBuilder()
            .withTensor("wte.weight", DType.FLOAT32, Shape.of(TOKEN_COUNT, WIDTH), embedding);
    for (int i = 0; i < 3; i++) {
      builder.withTensor(
          "w" + i,
          DType.FLOAT32,
          Shape.of(500, 500),
          SafetensorsBuilder.generateGaussian(2 + i, 250_000));
    }
    Path root = builder.save(directory.resolve("model/model.safetensors")).getParent();
    Files.write(
        root.resolve("vocab.txt"),
        IntStream.range(0, TOKEN_COUNT).mapToObj(id -> "t" + id).toList());
    TestArchives.writeChecksumList(root);
    model = TestArchives.readFiles(root);
  }

  private static Map<String, byte[]> packModel(String name, Map<String, byte[]> files)
      throws IOException {
    return switch (name) {
      case "model.tar" -> Map.of(name, TestArchives.createTar(files));
      case "model.tar.gz" -> Map.of(name, TestArchives.gzip(TestArchives.createTar(files)));
      case "stored.zip" -> Map.of(name, TestArchives.createZip(files, ZipEntry.STORED));
      case "deflated.zip" -> Map.of(name, TestArchives.createZip(files, ZipEntry.DEFLATED));
      default -> files;
    };
  }

  private static Report audit(MockHub hub, String... options) {
    return hub.createEngine(directory.resolve("cache"))
        .createReport(
            List.of(MockHub.PATH),
            Rows.parseOptions(options),
            new ReportRunner(TableSize.of(1, false), null, bytes -> {}));
  }

  @ParameterizedTest
  @ValueSource(strings = {"directory", "model.tar", "model.tar.gz", "stored.zip", "deflated.zip"})
  void modelWithTokenizerIsDownloadedOnce(String name) throws IOException {
    try (MockHub hub = new MockHub(packModel(name, model))) {
      Report report = audit(hub, "view=stats", "onError=row");
      assertThat(report.text()).contains("Clean", "Verified 3 files");
      assertThat(report.findings())
          .singleElement()
          .extracting(Finding::detail)
          .asString()
          .startsWith("10 tokens")
          .endsWith("3990 \"t3990\" to 3999 \"t3999\"");
      assertThat(hub.getDownloadRatio()).isBetween(1.0, 1.1);
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"model.tar.gz", "stored.zip"})
  void modifiedMemberOfArchiveFailsItsDigest(String name) throws IOException {
    byte[] modified = model.get("model.safetensors").clone();
    modified[modified.length - 4] ^= 1;
    Map<String, byte[]> files = new TreeMap<>(model);
    files.put("model.safetensors", modified);
    try (MockHub hub = new MockHub(packModel(name, files))) {
      assertThat(audit(hub, "view=stats", "onError=row").text())
          .contains("Failed", "model.safetensors does not match SHA256SUMS");
    }
  }

  @Test
  void modifiedGzipHeaderFailsDigestOfArchive() throws IOException {
    Map<String, byte[]> files =
        packModel("model.tar.gz", Map.of("model.safetensors", model.get("model.safetensors")));
    try (MockHub hub = new MockHub(files)) {
      files.get("model.tar.gz")[4] ^= 1;
      assertThat(audit(hub, "view=stats", "onError=row").text())
          .contains("Failed", "model.tar.gz does not match the Hub's listing");
    }
  }

  @Test
  void storedZipMemberFailsItsCrcInOneDownload() throws IOException {
    byte[] zip =
        TestArchives.createZip(
            Map.of("model.safetensors", model.get("model.safetensors")), ZipEntry.STORED);
    zip[zip.length / 2] ^= 1;
    try (MockHub hub = new MockHub(Map.of("stored.zip", zip))) {
      assertThat(audit(hub, "view=stats", "onError=row", "verify=false").text())
          .contains("Failed", "fails its checksum");
      assertThat(hub.getDownloadRatio()).isBetween(1.0, 1.1);
    }
  }

  /** Returns a {@code torch.save} archive with a vector of 4,000 values at each storage offset. */
  private static byte[] saveViews(byte[] storage, int... offsets) throws IOException {
    StringBuilder pickle = new StringBuilder("\u0080\2}(");
    for (int i = 0; i < offsets.length; i++) {
      pickle.append("Vview" + i + "\nctorch._utils\n_rebuild_tensor_v2\n(");
      pickle.append(
          "(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI" + storage.length / Float.BYTES + "\ntQ");
      pickle.append("I" + offsets[i] + "\n(I4000\nt(I1\ntI00\n}tR");
    }
    byte[] root = pickle.append("u.").toString().getBytes(StandardCharsets.ISO_8859_1);
    return TestArchives.createZip(
        new TreeMap<>(Map.of("m/data.pkl", root, "m/data/0", storage)), ZipEntry.STORED);
  }

  /** The views' lengths add up to over half of the storage, but their union is less than half. */
  @ParameterizedTest
  @CsvSource({"0, m.pt", "100, m.pt", "0, stored.zip", "100, stored.zip"})
  void storageOfOverlappingViewsFailsItsCrc(int secondOffset, String name) throws IOException {
    ByteBuffer storage = ByteBuffer.allocate(40_000).order(ByteOrder.LITTLE_ENDIAN);
    Arrays.stream(SafetensorsBuilder.generateGaussian(0, 10_000))
        .forEach(value -> storage.putFloat((float) value));
    byte[] file = saveViews(storage.array(), 0, secondOffset);
    file[4000] ^= 1;

    try (MockHub hub = new MockHub(packModel(name, Map.of("m.pt", file)))) {
      assertThat(audit(hub, "view=stats", "onError=row").text())
          .contains("Failed", "fails its checksum");
    }
  }

  /** Sixteen steps need two tasks, which share one step. */
  @Test
  void runIsDownloadedOnce() throws IOException {
    Path run = directory.resolve("run");
    double[] weights = SafetensorsBuilder.generateGaussian(0, 100_000);
    double[] update = SafetensorsBuilder.generateGaussian(1, weights.length);
    for (int step = 1; step <= 16; step++) {
      Arrays.setAll(weights, i -> weights[i] + 0.01 * update[i]);
      SafetensorsBuilder builder = new SafetensorsBuilder().withTensor("bias", step, 2);
      for (int i = 0; i < 8; i++) {
        builder.withTensor("w" + i, DType.FLOAT32, Shape.of(250, 400), weights);
      }
      builder.save(run.resolve("step-" + step + "/model.safetensors"));
    }
    Map<String, byte[]> files = TestArchives.readFiles(run);
    String[] options = {"view=diff", "consecutive=true", "onError=row"};
    try (MockHub hub = new MockHub(files)) {
      assertThat(audit(hub, options).findings().stream().map(Finding::detail))
          .containsExactlyElementsOf(
              Rows.createReport(run, options).findings().stream().map(Finding::detail).toList());
      assertThat(hub.getDownloadRatio()).isBetween(1.0, 1.1);
      files.get("step-15/model.safetensors")[1 << 20] ^= 1;
      assertThat(audit(hub, options).findings())
          .filteredOn(finding -> finding.kind() == FindingKind.DIGEST_MISMATCH)
          .singleElement()
          .extracting(Finding::checkpoint)
          .asString()
          .contains("step-15");
    }
  }
}
