package io.tensorckpt.format.pytorch;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.format.MetadataEntry;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.zip.ZipEntry;
import java.util.zip.ZipOutputStream;

/** Builds files that no current writer produces. Pickles use the opcodes of protocol 0. */
final class PickleFixtures {
  /** The uint16 array [0x4241], whose bytes are "AB". */
  static final String ARRAY =
      "cnumpy.core.multiarray\n_reconstruct\n(tR(I1\n(I1\ntcnumpy\ndtype\n(Vu2\ntR(I3\nV<\ntbI00\nS'AB'\ntb";

  private PickleFixtures() {}

  static byte[] encodePickle(String opcodes) {
    return ("\u0080\u0002" + opcodes + ".").getBytes(StandardCharsets.ISO_8859_1);
  }

  /**
   * Returns the opcodes of a float32 view of storage 0, which has {@code storageLength} elements.
   */
  static String formatTensorOpcodes(long storageLength, long size, long stride) {
    return String.format(
        Locale.ROOT,
        "ctorch._utils\n_rebuild_tensor_v2\n((Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI%d\ntQI0\n(I%d\nt(I%d\ntI00\nNtR",
        storageLength,
        size,
        stride);
  }

  /** Deflates the members, in their order. */
  static Path writeZip(Path file, Map<String, byte[]> members) throws IOException {
    try (ZipOutputStream out = new ZipOutputStream(Files.newOutputStream(file))) {
      for (Map.Entry<String, byte[]> member : members.entrySet()) {
        out.putNextEntry(new ZipEntry(member.getKey()));
        out.write(member.getValue());
      }
    }
    return file;
  }

  static List<MetadataEntry> readEntries(Path path) {
    return TestCheckpoints.discover(path)
        .checkpoints()
        .get(0)
        .inspections()
        .get(0)
        .metadata()
        .entries();
  }

  static void assertRejected(Path path, String... expectedSubstrings) {
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(path))
        .isInstanceOf(FileReadException.class)
        .hasMessageContaining(path.toString())
        .hasMessageContainingAll(expectedSubstrings);
  }
}
