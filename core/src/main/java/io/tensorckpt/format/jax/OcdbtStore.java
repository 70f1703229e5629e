package io.tensorckpt.format.jax;

import com.google.protobuf.CodedInputStream;
import com.google.protobuf.InvalidProtocolBufferException;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.io.Crc;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.InlineSource;
import io.tensorckpt.source.stream.Zstandard;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;

/** TensorStore's key-value database: a B+tree whose nodes and values are in a few large files. */
final class OcdbtStore {
  static final String MANIFEST = "manifest.ocdbt";

  private static final int MANIFEST_MAGIC = 0x0cdb3a2a;
  private static final int NODE_MAGIC = 0x0cdb20de;
  private static final int HEAD_BYTES = 14;
  private static final int ID_BYTES = 16;
  private static final int MAX_NODE_BYTES = 256 << 20;

  /**
   * @param base a prefix of {@code path}, against which the paths in this file's nodes are resolved
   */
  private record DataFile(String base, String path) {}

  private final HeaderContext context;
  private final Map<String, StoredFile> files;
  private final Map<String, ByteSource> values = new LinkedHashMap<>();
  private long parsedBytes;

  private OcdbtStore(HeaderContext context, Map<String, StoredFile> files) {
    this.context = context;
    this.files = files;
  }

  /**
   * Returns the values of the latest version, by key.
   *
   * @param files the checkpoint's files, by relative path
   */
  static Map<String, ByteSource> read(HeaderContext context, Map<String, StoredFile> files)
      throws IOException {
    OcdbtStore store = new OcdbtStore(context, files);
    try {
      store.readManifest();
    } catch (InvalidProtocolBufferException e) {
      throw new InvalidDataException("the checkpoint is damaged: an OCDBT node is truncated");
    }
    return store.values;
  }

  private void readManifest() throws IOException {
    DataFile manifest = new DataFile("", MANIFEST);
    CodedInputStream in = openNode(manifest, 0, requireFile(manifest).length(), MANIFEST_MAGIC);
    in.skipRawBytes(ID_BYTES);
    if (in.readRawVarint64() != 0) {
      throw InvalidDataException.unsupported("numbered OCDBT manifests are unsupported");
    }
    readVarintColumn(in, 2);
    in.skipRawBytes(1);
    in.skipRawBytes(in.readRawVarint64() == 1 ? Integer.BYTES : 0);
    List<DataFile> table = readFileTable(in, "");
    int versions = readCount(in);
    readVarintColumn(in, versions);
    in.skipRawBytes(versions);
    long[] file = readVarintColumn(in, versions);
    long[] offset = readVarintColumn(in, versions);
    long[] length = readVarintColumn(in, versions);
    int last = versions - 1;
    // An empty tree has no root.
    if (versions > 0 && length[last] > 0) {
      readNode(getDataFile(table, file[last]), offset[last], length[last], "", 1);
    }
  }

  private void readNode(DataFile dataFile, long offset, long length, String prefix, int depth)
      throws IOException {
    context.limits().checkDepth(depth);
    CodedInputStream in = openNode(dataFile, offset, length, NODE_MAGIC);
    boolean isLeaf = in.readRawByte() == 0;
    List<DataFile> table = readFileTable(in, dataFile.base);
    int count = readCount(in);
    long[] prefixLengths = readVarintColumn(in, Math.max(0, count - 1));
    long[] suffixLengths = readVarintColumn(in, count);
    long[] subtreePrefixLengths = readVarintColumn(in, isLeaf ? 0 : count);
    List<String> keys = readPrefixCodedStrings(in, prefixLengths, suffixLengths);
    long[] lengths = readVarintColumn(in, isLeaf ? count : 0);
    long[] kinds = readVarintColumn(in, isLeaf ? count : 0);
    int indirectCount =
        isLeaf ? (int) Arrays.stream(kinds).filter(kind -> kind != 0).count() : count;
    long[] file = readVarintColumn(in, indirectCount);
    long[] offsets = readVarintColumn(in, indirectCount);
    long[] childLengths = readVarintColumn(in, isLeaf ? 0 : count);
    for (int i = 0, next = 0; i < count; i++) {
      if (!isLeaf) {
        String childPrefix = prefix + getPrefix(keys.get(i), subtreePrefixLengths[i]);
        readNode(getDataFile(table, file[i]), offsets[i], childLengths[i], childPrefix, depth + 1);
        continue;
      }
      ByteSource value =
          kinds[i] == 0
              ? new InlineSource(in.readRawBytes(toInt(lengths[i])))
              : slice(getDataFile(table, file[next]), offsets[next++], lengths[i]);
      values.put(decodeUtf8(prefix + keys.get(i)), value);
    }
  }

  private CodedInputStream openNode(DataFile dataFile, long offset, long length, int magic)
      throws IOException {
    try {
      ByteSource stored = slice(dataFile, offset, length);
      countParsedBytes(length);
      ByteBuffer node = stored.read(context.session(), 0, toInt(length));
      int end = node.limit() - Integer.BYTES;
      if (end < HEAD_BYTES
          || Integer.reverseBytes(node.getInt(0)) != magic
          || node.getLong(Integer.BYTES) != length) {
        throw new InvalidDataException(
            "the file is truncated or damaged: expected a complete OCDBT node at offset %d",
            offset);
      } else if (Crc.CASTAGNOLI.compute(node.slice(0, end)) != node.getInt(end)) {
        throw new InvalidDataException("the file is damaged: a node fails its checksum");
      }
      byte[] body = new byte[end - HEAD_BYTES];
      node.get(HEAD_BYTES, body);
      if (node.get(HEAD_BYTES - 1) != 0) {
        try (InputStream plain =
            Zstandard.FRAMES.decode(context.openInput(new InlineSource(body)))) {
          body = plain.readNBytes(MAX_NODE_BYTES);
        }
        countParsedBytes(body.length);
      }
      return CodedInputStream.newInstance(body);
    } catch (InvalidDataException e) {
      throw FileReadException.of(requireFile(dataFile).path(), e);
    }
  }

  private List<DataFile> readFileTable(CodedInputStream in, String base) throws IOException {
    int count = readCount(in);
    long[] prefixLengths = readVarintColumn(in, Math.max(0, count - 1));
    long[] suffixLengths = readVarintColumn(in, count);
    long[] bases = readVarintColumn(in, count);
    List<String> paths = readPrefixCodedStrings(in, prefixLengths, suffixLengths);
    return IntStream.range(0, count)
        .mapToObj(i -> new DataFile(base + getPrefix(paths.get(i), bases[i]), base + paths.get(i)))
        .toList();
  }

  /** Reads prefix-compressed strings, as ISO 8859-1 text with one character per byte. */
  private List<String> readPrefixCodedStrings(
      CodedInputStream in, long[] prefixLengths, long[] suffixLengths) throws IOException {
    List<String> strings = new ArrayList<>();
    for (int i = 0; i < suffixLengths.length; i++) {
      strings.add(
          (i == 0 ? "" : getPrefix(strings.get(i - 1), prefixLengths[i - 1]))
              + new String(in.readRawBytes(toInt(suffixLengths[i])), StandardCharsets.ISO_8859_1));
      countParsedBytes(strings.get(i).length());
    }
    return strings;
  }

  private int readCount(CodedInputStream in) throws IOException {
    int count = toInt(in.readRawVarint64());
    context.limits().checkTensorCount(count);
    return count;
  }

  private static long[] readVarintColumn(CodedInputStream in, int count) throws IOException {
    long[] column = new long[count];
    for (int i = 0; i < count; i++) {
      column[i] = in.readRawVarint64();
    }
    return column;
  }

  private void countParsedBytes(long bytes) {
    parsedBytes += bytes;
    context.limits().checkHeaderBytes(parsedBytes);
  }

  private StoredFile requireFile(DataFile dataFile) {
    StoredFile file = files.get(decodeUtf8(dataFile.path));
    if (file == null) {
      throw new FileReadException(
          PathUtils.resolve(context.file().parentDirectory(), dataFile.path),
          "the file is missing");
    }
    return file;
  }

  private ByteSource slice(DataFile dataFile, long offset, long length) {
    try {
      return ByteSource.of(requireFile(dataFile)).slice(offset, length);
    } catch (InvalidDataException e) {
      throw FileReadException.of(requireFile(dataFile).path(), e);
    }
  }

  private static String decodeUtf8(String bytes) {
    return new String(bytes.getBytes(StandardCharsets.ISO_8859_1), StandardCharsets.UTF_8);
  }

  private static String getPrefix(String text, long length) {
    return text.substring(0, checkIndex(length, text.length() + 1L));
  }

  private static DataFile getDataFile(List<DataFile> table, long index) {
    return table.get(checkIndex(index, table.size()));
  }

  private static int toInt(long number) {
    return checkIndex(number, MAX_NODE_BYTES);
  }

  private static int checkIndex(long number, long bound) {
    if (number < 0 || number >= bound) {
      throw new InvalidDataException(
          "the checkpoint is damaged: an OCDBT field is %d, expected a value in [0, %d)",
          number, bound);
    }
    return (int) number;
  }
}
