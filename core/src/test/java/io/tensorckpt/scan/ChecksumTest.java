package io.tensorckpt.scan;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.io.Crc;
import io.tensorckpt.io.CrcAccumulator;
import io.tensorckpt.io.FileRange;
import io.tensorckpt.io.LocalPaths;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.HeaderPrefixedSource;
import io.tensorckpt.source.PartiallyReadZipEntries;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.zip.CRC32;
import java.util.zip.ZipEntry;
import java.util.zip.ZipOutputStream;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Whatever reads a whole zip member checks its CRC. */
class ChecksumTest {
  @TempDir Path directory;

  /** One stored member of int8 values, whose last byte may be spoiled afterwards. */
  private Path saveNpz(int count, String descr, boolean spoiled) throws IOException {
    String header =
        "{'descr': '"
            + descr
            + "', 'fortran_order': False, 'shape': ("
            + count / (descr.charAt(2) - '0')
            + ",), }\n";
    ByteBuffer npy =
        ByteBuffer.allocate(10 + header.length() + count).order(ByteOrder.LITTLE_ENDIAN);
    npy.put("\u0093NUMPY\1\0".getBytes(StandardCharsets.ISO_8859_1))
        .putShort((short) header.length());
    npy.put(header.getBytes(StandardCharsets.ISO_8859_1));
    CRC32 crc = new CRC32();
    crc.update(npy.array());
    ZipEntry entry = new ZipEntry("w.npy");
    entry.setMethod(ZipEntry.STORED);
    entry.setSize(npy.capacity());
    entry.setCrc(crc.getValue());
    Path file = directory.resolve("w.npz");
    try (ZipOutputStream zip = new ZipOutputStream(Files.newOutputStream(file))) {
      zip.putNextEntry(entry);
      zip.write(npy.array());
    }
    if (spoiled) {
      corruptFile(file, 30 + "w.npy".length() + npy.capacity() - 1);
    }
    return file;
  }

  private static void corruptFile(Path file, long position) throws IOException {
    try (RandomAccessFile out = new RandomAccessFile(file.toFile(), "rw")) {
      out.seek(position);
      int old = out.read();
      out.seek(position);
      out.write(old ^ 1);
    }
  }

  /** The larger one is shared between tasks. */
  @ParameterizedTest
  @ValueSource(ints = {100_000, 70_000_000})
  void everyViewAndTheWriterVerifyTheCrc(int count) throws IOException {
    List<String[]> queries =
        List.of(
            new String[] {"view=stats"},
            new String[] {"view=tensors"},
            new String[] {"view=chunks", "chunkBytes=" + count / 3, "maxPartitionBytes=0"});
    Path file = saveNpz(count, "|i1", false);
    queries.forEach(options -> assertThat(Rows.of(file, options)).isNotEmpty());
    saveNpz(count, "|i1", true);
    queries.forEach(options ->
        assertThatThrownBy(() -> Rows.of(file, options))
            .hasMessageContainingAll("w.npz", "checksum"));
    assertThat(Rows.audit(file).text()).contains("checksum");
    assertThatThrownBy(() -> Rows.convert(file, directory.resolve("out")))
        .hasMessageContaining("checksum");
  }

  /** Views, transposes and shared storages are among these. */
  @ParameterizedTest
  @ValueSource(strings = {"pytorch", "dcp"})
  void aFlippedBitInAnyTensorOfTorchsArchivesIsFound(String format) throws IOException {
    int flipped = 0;
    for (Checkpoint original :
        TestCheckpoints.discover(TestCheckpoints.FIXTURES.resolve(format)).checkpoints()) {
      Path copy = Files.createDirectory(directory.resolve("" + original.path().hashCode()));
      for (StoredFile file : original.files()) {
        Files.copy(LocalPaths.toPath(file.path()), copy.resolve(file.name()));
      }
      Set<ByteSource> members = new HashSet<>();
      PartiallyReadZipEntries scattered = new PartiallyReadZipEntries();
      for (TensorDescriptor tensor :
          TestCheckpoints.discover(copy).checkpoints().get(0).tensors()) {
        tensor.data().collectFileRanges(0, tensor.data().length(), scattered.createSink());
        tensor
            .data()
            .collectFileRanges(
                0,
                tensor.data().length(),
                PartiallyReadZipEntries.createEntrySink((member, count) -> {
                  if (count == member.length() && count > 0) {
                    members.add(member);
                  }
                }));
      }
      members.addAll(scattered.findEntries());
      for (FileRange range : members.stream().map(ChecksumTest::readContent).toList()) {
        Path file = LocalPaths.toPath(range.file().path());
        corruptFile(file, range.end() - 1);
        assertThat(Rows.audit(copy).text()).as(original.path()).contains("checksum");
        corruptFile(file, range.end() - 1);
        flipped++;
      }
    }
    assertThat(flipped).isGreaterThan(5);
  }

  private static FileRange readContent(ByteSource member) {
    List<FileRange> ranges = new ArrayList<>();
    try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
      HeaderPrefixedSource.resolveHeader(session, member)
          .collectFileRanges(0, member.length(), ranges::add);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return ranges.get(0);
  }

  @Test
  void twoRawBytesAreBfloat16() throws IOException {
    assertThat(Rows.formatRows(Rows.of(saveNpz(8, "|V2", false)), "dtype", "numel"))
        .containsExactly("bfloat16 4");
  }

  @Property(seed = "17")
  void partsInAnyOrderGiveTheCrcOfTheWhole(@ForAll long seed) {
    Random random = new Random(seed);
    byte[] bytes = new byte[1 + random.nextInt(3000)];
    random.nextBytes(bytes);
    CRC32 crc = new CRC32();
    crc.update(bytes);
    for (int error = 0; error < 2; error++) {
      CrcAccumulator.Entry entry =
          new CrcAccumulator().getOrCreateEntry("member", Crc.ZIP, "file", bytes.length);
      entry.setExpectedCrc((int) crc.getValue() ^ error);
      Throwable failure =
          catchThrowable(() -> {
            for (int part = 0; part < 9; part++) {
              int from = part == 8 ? 0 : random.nextInt(bytes.length);
              entry.add(
                  from,
                  ByteBuffer.wrap(
                      bytes, from, part == 8 ? bytes.length : random.nextInt(bytes.length - from)));
            }
          });
      assertThat(failure != null).isEqualTo(error == 1);
    }
  }
}
