package io.tensorckpt.fuzz;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import io.tensorckpt.format.JsonValue;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Base64;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.zip.CRC32;
import java.util.zip.GZIPInputStream;
import java.util.zip.GZIPOutputStream;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
import java.util.zip.ZipOutputStream;
import org.apache.commons.compress.archivers.tar.TarArchiveEntry;
import org.apache.commons.compress.archivers.tar.TarArchiveInputStream;
import org.apache.commons.compress.archivers.tar.TarArchiveOutputStream;

/**
 * Checksums, compression and length fields would reject most mutations before they reach a parser.
 * So a fixture is also mutated in unpacked form, as delimited parts, and repacked before it is
 * read.
 */
enum Packing {
  AS_IS(".*"),
  GZIP(".*\\.t?gz"),
  /** A length-prefixed header, then the data. */
  SIZED(".*\\.safetensors"),
  STORED_ZIP(".*\\.(pt2?|ckpt|npz|zip)"),
  DEFLATED_ZIP(".*\\.(pt2?|ckpt|npz|zip)"),
  TAR(".*\\.tar"),
  /** The statement of a signature, which its envelope holds in Base64. */
  DSSE(".*\\.sig");

  private static final String MARKER = "<|>";

  private final String fileNameRegex;

  Packing(String fileNameRegex) {
    this.fileNameRegex = fileNameRegex;
  }

  boolean supports(FixtureCopy fixture) {
    boolean isZip = toLatin1(fixture.originalContent()).startsWith("PK");
    return fixture.name().matches(fileNameRegex) && (isZip || !name().endsWith("ZIP"));
  }

  byte[] unpack(FixtureCopy fixture) throws IOException {
    byte[] file = fixture.originalContent();
    List<String> parts = new ArrayList<>();
    switch (this) {
      case AS_IS -> parts.add(toLatin1(file));
      case DSSE ->
          parts.add(
              toLatin1(
                  Base64.getDecoder()
                      .decode(
                          JsonValue.parse(new ByteArrayInputStream(file), fixture.name())
                              .get("dsseEnvelope")
                              .get("payload")
                              .text())));
      case GZIP ->
          parts.add(toLatin1(new GZIPInputStream(new ByteArrayInputStream(file)).readAllBytes()));
      case SIZED -> {
        int end = Long.BYTES + ByteBuffer.wrap(file).order(ByteOrder.LITTLE_ENDIAN).getInt();
        parts.addAll(
            List.of(toLatin1(file).substring(Long.BYTES, end), toLatin1(file).substring(end)));
      }
      case STORED_ZIP, DEFLATED_ZIP -> {
        try (ZipFile zip = new ZipFile(fixture.file().toFile())) {
          for (ZipEntry entry : zip.stream().toList()) {
            parts.addAll(
                List.of(entry.getName(), toLatin1(zip.getInputStream(entry).readAllBytes())));
          }
        }
      }
      case TAR -> {
        TarArchiveInputStream tar = new TarArchiveInputStream(new ByteArrayInputStream(file));
        for (TarArchiveEntry entry; (entry = tar.getNextEntry()) != null; ) {
          parts.addAll(List.of(entry.getName(), toLatin1(tar.readAllBytes())));
        }
      }
    }
    return String.join(MARKER, parts).getBytes(ISO_8859_1);
  }

  byte[] pack(byte[] unpacked) throws IOException {
    ByteArrayOutputStream file = new ByteArrayOutputStream();
    switch (this) {
      case AS_IS -> file.write(unpacked);
      case DSSE ->
          file.write(
              "{\"dsseEnvelope\": {\"payloadType\": \"application/vnd.in-toto+json\", \"payload\": \"%s\"}}"
                  .formatted(Base64.getEncoder().encodeToString(unpacked))
                  .getBytes(ISO_8859_1));
      case GZIP -> {
        try (OutputStream out = new GZIPOutputStream(file)) {
          out.write(unpacked);
        }
      }
      case SIZED -> {
        long length = toLatin1(unpacked).indexOf(MARKER);
        file.write(ByteBuffer.allocate(Long.BYTES).putLong(Long.reverseBytes(length)).array());
        file.write(toLatin1(unpacked).replace(MARKER, "").getBytes(ISO_8859_1));
      }
      case STORED_ZIP, DEFLATED_ZIP -> writeZip(splitMembers(unpacked), file);
      case TAR -> writeTar(splitMembers(unpacked), file);
    }
    return file.toByteArray();
  }

  private void writeZip(Map<String, byte[]> members, OutputStream file) throws IOException {
    try (ZipOutputStream out = new ZipOutputStream(file)) {
      out.setMethod(this == STORED_ZIP ? ZipEntry.STORED : ZipEntry.DEFLATED);
      for (Map.Entry<String, byte[]> member : members.entrySet()) {
        CRC32 crc = new CRC32();
        crc.update(member.getValue());
        ZipEntry entry = new ZipEntry(member.getKey());
        entry.setTime(0);
        entry.setCrc(crc.getValue());
        entry.setSize(member.getValue().length);
        out.putNextEntry(entry);
        out.write(member.getValue());
      }
    }
  }

  private static void writeTar(Map<String, byte[]> members, OutputStream file) throws IOException {
    try (TarArchiveOutputStream out = new TarArchiveOutputStream(file)) {
      out.setLongFileMode(TarArchiveOutputStream.LONGFILE_TRUNCATE);
      for (Map.Entry<String, byte[]> member : members.entrySet()) {
        TarArchiveEntry entry = new TarArchiveEntry(member.getKey().replaceAll("\\W", "_"));
        entry.setModTime(0);
        entry.setSize(member.getValue().length);
        out.putArchiveEntry(entry);
        out.write(member.getValue());
        out.closeArchiveEntry();
      }
    }
  }

  private static Map<String, byte[]> splitMembers(byte[] unpacked) {
    String[] parts = toLatin1(unpacked).split("<\\|>", -1);
    Map<String, byte[]> members = new LinkedHashMap<>();
    for (int i = 0; i + 1 < parts.length; i += 2) {
      members.put(parts[i], parts[i + 1].getBytes(ISO_8859_1));
    }
    return members;
  }

  private static String toLatin1(byte[] bytes) {
    return new String(bytes, ISO_8859_1);
  }
}
