package io.tensorckpt.format.gguf;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.converted.MappedSource;
import io.tensorckpt.source.descriptor.DecodingFailure;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.util.Formatting;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.NavigableSet;
import java.util.Objects;
import java.util.TreeSet;
import java.util.function.Consumer;

/** llama.cpp's format: typed keys, a table of tensors, then their data. */
public final class GgufFormat extends FormatReader {
  private static final int DEFAULT_ALIGNMENT = 32;

  /** The size of a name length, a rank, a type and an offset. */
  private static final int MIN_ENTRY_BYTES = 24;

  private record Entry(String name, long type, Shape shape, long offset) {}

  /** Fails each read of a tensor whose type is unknown. */
  private record UnknownType(String reason) implements MappedSource.UnitMapper {
    @Override
    public int unitBytes() {
      return 1;
    }

    @Override
    public void apply(ByteBuffer units) {
      throw InvalidDataException.unsupported("%s", reason);
    }
  }

  public GgufFormat() {
    super("gguf", "gguf");
  }

  @Override
  public boolean mayReferenceOtherFiles(String fileName) {
    return SplitModel.isFirstPart(fileName);
  }

  @Override
  public boolean matchesSignature(HeaderContext context) throws IOException {
    String head = context.readHeadText();
    if (head.length() < 8) {
      return context.file().name().endsWith(".gguf")
          && (head.startsWith(HeaderInput.MAGIC) || HeaderInput.MAGIC.startsWith(head));
    }
    // The version field contains zero bytes, unlike a text file that starts with "GGUF".
    return head.startsWith(HeaderInput.MAGIC) && head.substring(4, 8).indexOf(0) >= 0;
  }

  @Override
  public FileMetadata readHeader(HeaderContext context) throws IOException {
    HeaderInput in = new HeaderInput(context, context.bytes());
    long tensorCount = in.readCount(MIN_ENTRY_BYTES, "tensors");
    context.limits().checkTensorCount(tensorCount);
    GgufMetadata metadata = new GgufMetadata(in, context, null);
    SplitModel.addOtherParts(context, metadata, tensorCount);
    context.output().setNameMapper(GgufNameMapper.of(metadata));
    context.output().setUnknownKeys(metadata.findUnknownKeys());

    List<Entry> entries = new ArrayList<>();
    for (long i = 0; i < tensorCount; i++) {
      entries.add(readEntry(in));
    }
    long alignment = metadata.getLong("general.alignment", DEFAULT_ALIGNMENT);
    if (Long.bitCount(alignment) != 1 || alignment >>> Integer.SIZE != 0) {
      throw new InvalidDataException(
          "the file is damaged: general.alignment is %d, not a 32-bit power of two", alignment);
    }
    long dataStart = (in.position() + alignment - 1) & -alignment;
    NavigableSet<Long> offsets = new TreeSet<>(List.of(context.file().length() - dataStart));
    entries.forEach(entry -> offsets.add(entry.offset));
    for (Entry entry : entries) {
      try {
        checkOffset(entry, alignment);
        DType dtype = GgufTypes.find(entry.type);
        if (dtype == null) {
          long end = Objects.requireNonNullElse(offsets.higher(entry.offset), entry.offset + 1);
          addUnknownTensor(
              context, entry, context.bytes().slice(dataStart + entry.offset, end - entry.offset));
          continue;
        }
        ByteSource data = sliceData(context.bytes(), entry, dtype, dataStart);
        context
            .output()
            .addTensor(
                entry.name,
                dtype,
                entry.shape,
                in.isBigEndian() ? GgufTypes.toLittleEndian(dtype, data) : data);
      } catch (InvalidDataException e) {
        throw e.withTensorName(entry.name);
      }
    }
    return context.output().build();
  }

  /** Adds the bytes up to the next tensor, since the type's block size is unknown too. */
  private static void addUnknownTensor(HeaderContext context, Entry entry, ByteSource stored) {
    String reason =
        Formatting.format(
            "its GGUF type %d, of shape %s, is unknown or no longer supported",
            entry.type, entry.shape);
    context
        .output()
        .addTensor(
            new TensorDescriptor(
                    entry.name,
                    DType.UINT8,
                    Shape.of(stored.length()),
                    new MappedSource(stored, new UnknownType(reason)),
                    context.file())
                .withDecodingFailure(new DecodingFailure(reason, stored)));
  }

  /** Passes the tokens in the header of the context's file to {@code consumer}, in order. */
  public static void readTokens(HeaderContext context, Consumer<String> consumer)
      throws IOException {
    HeaderInput in = new HeaderInput(context, context.bytes());
    in.readCount(MIN_ENTRY_BYTES, "tensors");
    new GgufMetadata(in, context, consumer);
  }

  private static Entry readEntry(HeaderInput in) throws IOException {
    String name = in.readName();
    try {
      long[] dims = new long[Shape.checkRank(in.readUnsignedInt())];
      for (int axis = dims.length - 1; axis >= 0; axis--) {
        dims[axis] = in.readInteger(Long.BYTES);
      }
      return new Entry(name, in.readUnsignedInt(), Shape.of(dims), in.readInteger(Long.BYTES));
    } catch (InvalidDataException e) {
      throw e.withTensorName(name);
    }
  }

  private static void checkOffset(Entry entry, long alignment) {
    if (entry.offset < 0 || entry.offset % alignment != 0) {
      throw new InvalidDataException(
          "the file is damaged: offset %d is negative or not a multiple of the alignment, %d",
          entry.offset, alignment);
    }
  }

  private static ByteSource sliceData(ByteSource file, Entry entry, DType dtype, long dataStart) {
    Shape shape = entry.shape;
    long rowLength = shape.rank() == 0 ? 1 : shape.dim(shape.rank() - 1);
    if (rowLength % dtype.unitElements() != 0) {
      throw new InvalidDataException(
          "the file is damaged: the rows of shape %s are not whole %s blocks of %d elements",
          shape, dtype, dtype.unitElements());
    }
    return shape.numel() == 0
        ? file.slice(0, 0)
        : file.slice(dataStart + entry.offset, dtype.byteCount(shape.numel()));
  }
}
