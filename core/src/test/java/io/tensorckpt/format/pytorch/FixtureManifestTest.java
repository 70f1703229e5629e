package io.tensorckpt.format.pytorch;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.format.MetadataEntry;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Compares files written by torch and NumPy with the manifests that those libraries produced. */
class FixtureManifestTest {
  @ParameterizedTest
  @ValueSource(strings = {"pytorch", "dcp", "numpy", "safetensors"})
  void fixturesMatchManifest(String format) throws IOException, NoSuchAlgorithmException {
    List<String> expected = Files.readAllLines(TestCheckpoints.FIXTURES.resolve(format + ".tsv"));
    List<String> actual = new ArrayList<>();
    for (String file : expected.stream().map(line -> line.split("\t", 2)[0]).distinct().toList()) {
      for (var entry :
          TestCheckpoints.loadTensors(TestCheckpoints.FIXTURES.resolve(format).resolve(file))
              .entrySet()) {
        Tensor tensor = entry.getValue();
        String hash =
            HexFormat.of()
                .formatHex(MessageDigest.getInstance("SHA-256").digest(tensor.data()), 0, 8);
        actual.add(
            String.join(
                "\t",
                file,
                entry.getKey(),
                tensor.dtype().toString(),
                tensor.shape().toString(),
                hash));
      }
    }
    assertThat(actual).isNotEmpty().containsExactlyInAnyOrderElementsOf(expected);
  }

  @Test
  void rejectsUnsupportedDcpWithCause() {
    Path unsupported = TestCheckpoints.FIXTURES.resolve("dcp-refused");
    PickleFixtures.assertRejected(unsupported.resolve("safetensors"), "'weight'", "as safetensors");
    PickleFixtures.assertRejected(unsupported.resolve("subclass"), "'weight'", "subclass torchao");
  }

  @Test
  void returnsScalarsAndGlobalsAsEntries() {
    assertThat(
            PickleFixtures.readEntries(TestCheckpoints.FIXTURES.resolve("pytorch/training.ckpt")))
        .contains(
            new MetadataEntry("epoch", "int", "12"),
            new MetadataEntry("args.betas.1", "float", "0.99"),
            new MetadataEntry("args.name", "string", "tiny"),
            new MetadataEntry("args.resume", "none", "None"),
            new MetadataEntry("argparse.Namespace", "global", "argparse.Namespace"))
        .noneMatch(entry -> entry.key().contains("_metadata"));
    assertThat(PickleFixtures.readEntries(TestCheckpoints.FIXTURES.resolve("numpy/objects.npy")))
        .contains(new MetadataEntry("rate", "float", "0.5"));
    assertThat(PickleFixtures.readEntries(TestCheckpoints.FIXTURES.resolve("dcp/two_ranks")))
        .contains(new MetadataEntry("step", "int", "40"));
  }
}
