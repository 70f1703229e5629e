package io.tensorckpt.testing;

import io.tensorckpt.io.Crc;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Stream;
import java.util.zip.GZIPOutputStream;
import java.util.zip.ZipEntry;
import java.util.zip.ZipOutputStream;
import org.apache.commons.codec.digest.DigestUtils;
import org.apache.commons.compress.archivers.tar.TarArchiveEntry;
import org.apache.commons.compress.archivers.tar.TarArchiveOutputStream;

/** Packs files in memory. Members are in the order of their names. */
public final class TestArchives {
  private TestArchives() {}

  public static byte[] createTar(Map<String, byte[]> members, TarArchiveEntry... links)
      throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (TarArchiveOutputStream out = new TarArchiveOutputStream(bytes)) {
      for (Map.Entry<String, byte[]> member : new TreeMap<>(members).entrySet()) {
        TarArchiveEntry entry = new TarArchiveEntry(member.getKey(), true);
        entry.setSize(member.getValue().length);
        out.putArchiveEntry(entry);
        out.write(member.getValue());
        out.closeArchiveEntry();
      }
      for (TarArchiveEntry link : links) {
        out.putArchiveEntry(link);
        out.closeArchiveEntry();
      }
    }
    return bytes.toByteArray();
  }

  public static byte[] createZip(Map<String, byte[]> members, int method) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (ZipOutputStream out = new ZipOutputStream(bytes)) {
      out.setMethod(method);
      for (Map.Entry<String, byte[]> member : new TreeMap<>(members).entrySet()) {
        ZipEntry entry = new ZipEntry(member.getKey());
        entry.setSize(member.getValue().length);
        entry.setCrc(Integer.toUnsignedLong(Crc.ZIP.compute(ByteBuffer.wrap(member.getValue()))));
        out.putNextEntry(entry);
        out.write(member.getValue());
      }
    }
    return bytes.toByteArray();
  }

  public static byte[] gzip(byte[] content) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (OutputStream out = new GZIPOutputStream(bytes)) {
      out.write(content);
    }
    return bytes.toByteArray();
  }

  /** Returns the content of each file under {@code root}, by relative path. */
  public static Map<String, byte[]> readFiles(Path root) throws IOException {
    Map<String, byte[]> contents = new TreeMap<>();
    try (Stream<Path> files = Files.walk(root)) {
      for (Path file : files.filter(Files::isRegularFile).toList()) {
        contents.put(root.relativize(file).toString(), Files.readAllBytes(file));
      }
    }
    return contents;
  }

  /** Writes a {@code SHA256SUMS} of the files under {@code root}. */
  public static void writeChecksumList(Path root) throws IOException {
    StringBuilder lines = new StringBuilder();
    readFiles(root)
        .forEach(
            (name, content) -> lines.append(DigestUtils.sha256Hex(content) + "  " + name + "\n"));
    Files.writeString(root.resolve("SHA256SUMS"), lines);
  }
}
