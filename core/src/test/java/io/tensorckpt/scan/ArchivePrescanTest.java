package io.tensorckpt.scan;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.engine.ReportRunner;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.report.Report;
import io.tensorckpt.report.TableSize;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestArchives;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.io.StringWriter;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ArchivePrescanTest {
  @TempDir Path directory;
  private final AtomicLong plannedBytes = new AtomicLong();

  /** Returns the rows and the findings of an audit, without the directory of {@code m.pt}. */
  private List<String> audit(Path path) {
    StringWriter rows = new StringWriter();
    Report report =
        Rows.ENGINE.createReport(
            List.of(path.toString()),
            Rows.parseOptions("view=stats", "onError=row"),
            new ReportRunner(TableSize.of(1, false), rows, plannedBytes::set));
    return Stream.concat(rows.toString().lines(), report.findings().stream().map(Finding::toString))
        .map(line -> line.replaceAll("file:[^\"]*?/m.pt", "m.pt"))
        .toList();
  }

  private Path writeArchive(Map<String, byte[]> members) throws IOException {
    return Files.write(
        directory.resolve("model.tar.gz"), TestArchives.gzip(TestArchives.createTar(members)));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "pytorch/dtypes.pt",
        "pytorch/views.pt",
        "pytorch/training.ckpt",
        "pytorch/quantized.pt",
        "pytorch/sparse.pt",
        "pytorch/script.pt"
      })
  void rowsEqualThoseOfExtractedFile(String fixture) throws IOException {
    Map<String, byte[]> members =
        Map.of("m.pt", Files.readAllBytes(TestCheckpoints.FIXTURES.resolve(fixture)));
    Path extracted = Files.createDirectory(directory.resolve("extracted"));
    Files.write(extracted.resolve("m.pt"), members.get("m.pt"));
    assertThat(audit(writeArchive(members))).isNotEmpty().isEqualTo(audit(extracted));
  }

  @Test
  void tasksReadNoTensorOfSafetensorsOrTorchFile() throws IOException {
    Path weights = SafetensorsBuilder.ofNames("b", "a").save(directory.resolve("a.safetensors"));
    Path archive =
        writeArchive(
            Map.of(
                "a.safetensors",
                Files.readAllBytes(weights),
                "b.pt",
                Files.readAllBytes(TestCheckpoints.FIXTURES.resolve("pytorch/training.ckpt"))));
    assertThat(audit(archive)).hasSizeGreaterThan(2);
    assertThat(plannedBytes).hasValue(0);
  }

  @Test
  void crcInZipDirectoryIsVerified() throws IOException {
    byte[] file = Files.readAllBytes(TestCheckpoints.FIXTURES.resolve("pytorch/training.ckpt"));
    String text = new String(file, StandardCharsets.ISO_8859_1);
    int crcOffset = text.lastIndexOf("PK\1\2", text.lastIndexOf("/data/0")) + 16;
    file[crcOffset] ^= 1;
    assertThat(audit(writeArchive(Map.of("m.pt", file))))
        .anyMatch(line -> line.contains("fails its checksum"));
  }
}
