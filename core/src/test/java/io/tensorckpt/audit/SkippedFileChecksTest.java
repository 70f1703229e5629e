package io.tensorckpt.audit;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.exec.ProgressListener;
import io.tensorckpt.exec.ThreadExecutor;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.option.Defaults;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.CheckpointFinder;
import io.tensorckpt.scan.FilesScan;
import io.tensorckpt.scan.MicroBatchFiles;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.Stream;
import java.util.zip.GZIPOutputStream;
import java.util.zip.ZipEntry;
import java.util.zip.ZipOutputStream;
import org.apache.commons.compress.archivers.tar.TarArchiveEntry;
import org.apache.commons.compress.archivers.tar.TarArchiveOutputStream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class SkippedFileChecksTest {
  private static final byte[] TEXT = "print('hello')\n".getBytes(ISO_8859_1);

  @TempDir Path directory;
  private byte[] model;

  @BeforeEach
  void saveModel() throws IOException {
    Path file = directory.resolve("good/model.safetensors");
    model = Files.readAllBytes(new SafetensorsBuilder().withTensor("weight", 1, 2).save(file));
  }

  private void writeFile(String name, byte[] content) throws IOException {
    Files.createDirectories(directory.resolve(name).getParent());
    Files.write(directory.resolve(name), content);
  }

  private static byte[] createBinary(String signature, int length) {
    byte[] bytes = new byte[length];
    new Random(1).nextBytes(bytes);
    System.arraycopy(signature.getBytes(ISO_8859_1), 0, bytes, 0, signature.length());
    return bytes;
  }

  private static byte[] createGzip(byte[] content) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (OutputStream out = new GZIPOutputStream(bytes)) {
      out.write(content);
    }
    return bytes.toByteArray();
  }

  private static byte[] createTar(String memberName, byte[] content) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (TarArchiveOutputStream out = new TarArchiveOutputStream(bytes)) {
      TarArchiveEntry entry = new TarArchiveEntry(memberName);
      entry.setSize(content.length);
      out.putArchiveEntry(entry);
      out.write(content);
      out.closeArchiveEntry();
    }
    return bytes.toByteArray();
  }

  private static byte[] createZip(String memberName, byte[] content) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (ZipOutputStream out = new ZipOutputStream(bytes)) {
      out.putNextEntry(new ZipEntry(memberName));
      out.write(content);
    }
    return bytes.toByteArray();
  }

  private List<String> listFindings() {
    return Rows.of(directory, "view=findings").stream()
        .map(row -> PathUtils.getFileName(row.getString("checkpoint")) + " " + row.get("kind"))
        .toList();
  }

  @Test
  void unreadableArchivesAndUnknownFilesAreNotAudited() throws IOException {
    writeFile("a/model.tar.xz", createBinary("\u00fd7zXZ", 2000));
    writeFile("a/blob", createTar("weights", model));

    writeFile("a/pointer.zip", "version https://git-lfs.github.com/spec/v1".getBytes(ISO_8859_1));
    writeFile("a/weights.dat", createBinary("", 1 << 20));
    writeFile("a/small.engine", createBinary("", 2000));
    writeFile("good/model.nemo", createTar("../model_weights.ckpt", model));
    assertThat(listFindings()).hasSize(6).allMatch(it -> it.endsWith(" not_audited"));
    assertThat(Rows.formatRows(Rows.of(directory, "view=summary"), "verdict", "passed"))
        .containsOnly("clean true", "incomplete false");
    assertThat(Rows.formatRows(Rows.of(directory.resolve("a"), "view=files"), "status"))
        .containsOnly("skipped");
  }

  @Test
  void sidecarsAreNotReported() throws IOException {
    writeFile("good/tokenizer.model", createBinary("", 1 << 20));
    writeFile("good/pieces", createBinary("\n\16\n\5<unk>\25\0\0\0\0\30\2\n", 1 << 20));
    writeFile("good/figure", createBinary("\u0089PNG", 1 << 20));
    writeFile("good/runs/events.out.tfevents.1.host.0", createBinary("", 1 << 20));
    writeFile("good/corpus", "word ".repeat(1 << 18).getBytes(ISO_8859_1));
    writeFile("good/train.jsonl.gz", createGzip(TEXT));
    writeFile("good/code.tar.gz", createGzip(createTar("src/run", TEXT)));
    writeFile("good/code.zip", createZip("src/run", TEXT));
    writeFile("good/state", createBinary("", 2000));
    writeFile("good/_SUCCESS", new byte[0]);

    assertThat(listFindings()).isEmpty();
  }

  @Test
  void onlyExportsBesideTheirModelAreCopies() throws IOException {
    writeFile("good/openvino/openvino_model.bin", createBinary("", 2000));
    writeFile("good/coreml/m.mlpackage/Data/weights/weight.bin", createBinary("", 2000));
    writeFile("good/rust_model.ot", createBinary("", 2000));
    writeFile("good/team/other.pte", createBinary("", 2000));

    assertThat(listFindings())
        .containsExactlyInAnyOrder(
            "openvino_model.bin unchecked_copy",
            "weight.bin unchecked_copy",
            "rust_model.ot unchecked_copy",
            "other.pte not_audited");
  }

  @Test
  void checkpointFilterKeepsSkippedFiles() throws IOException {
    writeFile("good/openvino/openvino_model.bin", createBinary("", 2000));
    writeFile("packed/model.tar", createTar("../model.safetensors", model));
    ReadOptions options =
        ReadOptions.parse(List.of(directory.toString()), Map.of(), Defaults.WITHOUT_SPARK)
            .forAudit();
    CheckpointFinder finder =
        new CheckpointFinder(
            new ThreadExecutor(TestCheckpoints.ACCESS, 2, ProgressListener.NONE),
            new FilesScan(options),
            MicroBatchFiles.ALL,
            path -> path.endsWith(".tar") || path.endsWith(".bin"));

    assertThat(new Auditor(finder).audit(RunHistories.EMPTY).findings())
        .extracting(Finding::kind)
        .containsExactlyInAnyOrder(FindingKind.NOT_AUDITED, FindingKind.UNCHECKED_COPY);
  }

  @Test
  void orbaxDirectoryWithoutMetadataIsOneFinding() throws IOException {
    Path fixtures = TestCheckpoints.FIXTURES.resolve("orbax");
    Path source;
    try (Stream<Path> files = Files.walk(fixtures).sorted()) {
      source =
          files.filter(it -> it.endsWith("manifest.ocdbt")).findFirst().orElseThrow().getParent();
    }
    try (Stream<Path> files = Files.walk(source)) {
      for (Path file :
          files.filter(it -> Files.isRegularFile(it) && !it.endsWith("_METADATA")).toList()) {
        writeFile("broken/" + source.relativize(file), Files.readAllBytes(file));
      }
    }

    assertThat(listFindings()).containsExactly("broken not_audited");
  }
}
