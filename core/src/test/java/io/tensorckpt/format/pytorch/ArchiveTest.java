package io.tensorckpt.format.pytorch;

import static io.tensorckpt.format.pytorch.PickleFixtures.assertRejected;
import static io.tensorckpt.format.pytorch.PickleFixtures.encodePickle;
import static io.tensorckpt.format.pytorch.PickleFixtures.formatTensorOpcodes;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.Limits;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.zip.ZipEntry;
import org.apache.commons.compress.archivers.tar.TarArchiveEntry;
import org.apache.commons.compress.archivers.tar.TarArchiveOutputStream;
import org.apache.commons.compress.archivers.zip.Zip64Mode;
import org.apache.commons.compress.archivers.zip.ZipArchiveEntry;
import org.apache.commons.compress.archivers.zip.ZipArchiveOutputStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ArchiveTest {
  private static final int ENTRY_CRC = 16;
  private static final int ENTRY_SIZE = 24;

  private final Path directory;
  private final Path file;

  ArchiveTest(@TempDir Path directory) {
    this.directory = directory;
    this.file = directory.resolve("w.pt");
  }

  private Path writeArchive(String opcodes, byte[] storage, String order) throws IOException {
    Map<String, byte[]> members = new LinkedHashMap<>();
    members.put("any/", new byte[0]);
    members.put("any/byteorder", order.getBytes(StandardCharsets.UTF_8));
    members.put("any/data.pkl", encodePickle(opcodes));
    members.put("any/data/0", storage);
    return PickleFixtures.writeZip(file, members);
  }

  private void patchLastEntry(int field, int value) throws IOException {
    byte[] bytes = Files.readAllBytes(file);
    int entry = new String(bytes, StandardCharsets.ISO_8859_1).lastIndexOf("PK\1\2");
    ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN).putInt(entry + field, value);
    Files.write(file, bytes);
  }

  private double[] readValues() {
    return TestCheckpoints.decodeValues(
        Objects.requireNonNull(TestCheckpoints.loadTensors(file).get("w")));
  }

  @Test
  void readsRepackedBigEndianArchive() throws IOException {
    writeArchive(
        formatTensorOpcodes(3, 2, 2),
        ByteBuffer.allocate(12).putFloat(1).putFloat(2).putFloat(3).array(),
        "big");
    assertThat(readValues()).containsExactly(1, 3);
  }

  @Test
  void limitsExpansionByZeroStrides() throws IOException {
    assertRejected(
        writeArchive(formatTensorOpcodes(1, 1L << 50, 0), new byte[4], "little"), "maxExpansion");
  }

  @Test
  void verifiesInflatedSizeAndChecksum() throws IOException {
    writeArchive(formatTensorOpcodes(2, 2, 1), new byte[8 << 20], "little");
    patchLastEntry(ENTRY_SIZE, 8);
    assertRejected(file, "expands beyond");
    patchLastEntry(ENTRY_SIZE, Integer.MAX_VALUE);
    assertRejected(file, "cannot hold");
    writeArchive(formatTensorOpcodes(2, 2, 1), new byte[8], "little");
    patchLastEntry(ENTRY_CRC, 1);
    assertRejected(file, "checksum");
  }

  @Test
  void reportsArchiveOfFailedSave() throws IOException {
    PickleFixtures.assertRejected(
        PickleFixtures.writeZip(file, Map.of("model/version", new byte[] {'3'})),
        "the save failed");
  }

  @Test
  void rejectsUnrelatedZip() throws IOException {
    assertRejected(PickleFixtures.writeZip(file, Map.of("notes.txt", new byte[9])), "unrecognized");
  }

  @Test
  void listsZip64ArchiveWithoutReadingData() throws IOException {
    int count = 4 << 20;
    try (ZipArchiveOutputStream out = new ZipArchiveOutputStream(file)) {
      out.setUseZip64(Zip64Mode.Always);
      out.setMethod(ZipEntry.STORED);
      for (var member :
          Map.of(
                  "a/data.pkl",
                  encodePickle(formatTensorOpcodes(count, 1, 1)),
                  "a/data/0",
                  new byte[4 * count])
              .entrySet()) {
        out.putArchiveEntry(new ZipArchiveEntry(member.getKey()));
        out.write(member.getValue());
        out.closeArchiveEntry();
      }
    }
    assertThat(readValues()).containsExactly(0);
    assertThat(measureHeaderBytesRead()).isLessThan(Files.size(file) / 100);
  }

  @Test
  void listsLegacyStreamWithoutReadingData() throws IOException {
    long count = 1L << 29;
    try (RandomAccessFile out = new RandomAccessFile(file.toFile(), "rw")) {
      for (String part :
          List.of(
              "L119547037146038801333356L\n",
              "I1001\n",
              "}",
              formatTensorOpcodes(count, count, 1),
              "(V0\nl")) {
        out.write(encodePickle(part));
      }
      out.writeLong(Long.reverseBytes(count));
      out.setLength(out.length() + 4 * count);
    }
    assertThat(measureHeaderBytesRead()).isLessThan(16 << 10);
  }

  private long measureHeaderBytesRead() throws IOException {
    StoredFile stored =
        TestCheckpoints.ACCESS
            .findFile(TestCheckpoints.ACCESS.qualify(file.toString()))
            .orElseThrow();
    try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
      HeaderContext context =
          new HeaderContext(stored, TestCheckpoints.ACCESS, session, Limits.DEFAULT, false);
      assertThat(new PytorchFormat().readHeader(context).tensors()).hasSize(1);
      return session.bytesRead();
    }
  }

  @Test
  void readsLegacyTarArchive() throws IOException {
    ByteBuffer storages = ByteBuffer.allocate(200).order(ByteOrder.LITTLE_ENDIAN);
    storages
        .put(encodePickle("I1\n"))
        .put(encodePickle("(I7\nVcpu\nctorch\nFloatStorage\nt"))
        .putLong(4);
    storages
        .putFloat(1)
        .putFloat(2)
        .putFloat(3)
        .putFloat(4)
        .put(encodePickle("((I8\nI7\nI1\nI3\ntl"));
    ByteBuffer tensors = ByteBuffer.allocate(200).order(ByteOrder.LITTLE_ENDIAN);
    tensors.put(encodePickle("I1\n")).put(encodePickle("(I9\nI8\nctorch\nFloatTensor\nt"));
    tensors.putLong(1).putLong(2).putLong(2).putLong(0);
    try (TarArchiveOutputStream out = new TarArchiveOutputStream(Files.newOutputStream(file))) {
      for (var member :
          Map.of(
                  "sys_info",
                  encodePickle("}"),
                  "pickle",
                  encodePickle("P9\n"),
                  "storages",
                  storages.array(),
                  "tensors",
                  tensors.array())
              .entrySet()) {
        TarArchiveEntry entry = new TarArchiveEntry(member.getKey());
        entry.setSize(member.getValue().length);
        entry.addPaxHeader("comment", "an extended header");
        out.putArchiveEntry(entry);
        out.write(member.getValue());
        out.closeArchiveEntry();
      }
    }
    assertThat(readValues()).containsExactly(2, 4);
  }

  @Test
  void requiresOnlyReferencedDcpFiles() throws IOException {
    for (String name : List.of(".metadata", "__0_0.distcp", "__1_0.distcp")) {
      Files.copy(
          TestCheckpoints.FIXTURES.resolve("dcp/two_ranks").resolve(name), directory.resolve(name));
    }
    Path part = directory.resolve("__1_0.distcp");
    assertRejected(part, "load its directory");
    Files.copy(part, directory.resolve("__2_0.distcp"));
    assertThat(TestCheckpoints.loadTensors(directory)).hasSize(6);
    Files.write(part, new byte[(int) Files.size(part)]);
    assertRejected(directory, "__1_0.distcp", "damaged");
    Files.write(part, new byte[100]);
    assertRejected(directory, "__1_0.distcp", "truncated");
    Files.delete(part);
    assertRejected(directory, "__1_0.distcp", "missing");
    Files.delete(directory.resolve(".metadata"));
    assertRejected(directory, ".metadata", "missing");
  }
}
