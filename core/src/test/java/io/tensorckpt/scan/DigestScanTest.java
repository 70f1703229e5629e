package io.tensorckpt.scan;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.engine.Engine;
import io.tensorckpt.engine.ReportRunner;
import io.tensorckpt.exec.Executor;
import io.tensorckpt.exec.ProgressListener;
import io.tensorckpt.exec.ThreadExecutor;
import io.tensorckpt.option.Defaults;
import io.tensorckpt.report.Report;
import io.tensorckpt.report.TableSize;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.CustomSchemeFileSystem;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestArchives;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.view.ViewRow;
import java.io.IOException;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.commons.io.file.PathUtils;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class DigestScanTest {
  @TempDir Path directory;

  /** These have strided, compressed, quantized and sharded tensors, which are read out of order. */
  @ParameterizedTest
  @CsvSource({
    "file:,pytorch",
    "file:,numpy",
    "file:,models",
    "file:,dcp",
    "file:,onnx",
    "other:,pytorch",
    "other:,dcp"
  })
  void digestsMatchAndStatisticsAreUnchanged(String scheme, String format) throws IOException {
    PathUtils.copyDirectory(TestCheckpoints.FIXTURES.resolve(format), directory);
    TestArchives.writeChecksumList(directory);
    StringWriter expectedRows = new StringWriter();
    StringWriter actualRows = new StringWriter();
    Report unverified = audit(scheme, "verify=false", expectedRows);
    Report verified = audit(scheme, "verify=true", actualRows);
    assertThat(actualRows.toString().lines())
        .containsExactlyInAnyOrderElementsOf(expectedRows.toString().lines().toList());
    assertThat(verified.findings()).isEqualTo(unverified.findings());
    long fileCount = Files.readAllLines(directory.resolve("SHA256SUMS")).size();
    assertThat(verified.text())
        .contains("Verified " + fileCount + " files")
        .doesNotContain("Not verified");
  }

  private Report audit(String scheme, String verifyOption, StringWriter rows) {
    Executor executor =
        new ThreadExecutor(
            CustomSchemeFileSystem.createAccess("digests"), 2, ProgressListener.NONE);
    return new Engine(executor, Defaults.WITHOUT_SPARK)
        .createReport(
            List.of(scheme + directory),
            Rows.parseOptions("view=stats", "onError=row", "dequantize=true", verifyOption),
            new ReportRunner(TableSize.of(1, false), rows, bytes -> {}));
  }

  @ParameterizedTest
  @ValueSource(strings = {"file:", "other:"})
  void readsEachByteOnce(String scheme) throws IOException {
    SafetensorsBuilder builder = new SafetensorsBuilder();
    for (String name : List.of("c", "a", "skipped", "b")) {
      builder.withTensor(name, DType.FLOAT32, Shape.of(500, 1000), 1, 2);
    }
    long length = Files.size(builder.save(directory.resolve("model.safetensors")));
    TestArchives.writeChecksumList(directory);
    AtomicLong bytesRead = new AtomicLong();
    ProgressListener counter =
        new ProgressListener() {
          @Override
          public void onTaskFinished(long taskBytes) {
            bytesRead.addAndGet(taskBytes);
          }
        };
    Engine engine =
        new Engine(
            new ThreadExecutor(CustomSchemeFileSystem.createAccess("digests"), 2, counter),
            Defaults.WITHOUT_SPARK);
    List<ViewRow> rows = new ArrayList<>();
    engine
        .query(
            List.of(scheme + directory),
            Rows.parseOptions("view=summary", "exclude=skipped"),
            column -> true)
        .forEach(rows::add);
    assertThat(rows.get(0).getString("message")).contains("Verified 1 file");
    assertThat(bytesRead).hasValue(length);
  }
}
