package io.tensorckpt.format.numpy;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.pickle.NumpyType;
import io.tensorckpt.format.pickle.PickleSession;
import io.tensorckpt.format.pickle.PickleTraverser;
import io.tensorckpt.format.zip.LocalHeader;
import io.tensorckpt.format.zip.ZipDirectory;
import io.tensorckpt.format.zip.ZipMember;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.source.InlineSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.util.Collection;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** An {@code .npy} array, or an {@code .npz} archive of them. */
public final class NumpyFormat extends FormatReader {
  private static final String NPY = ".npy";
  private static final String EMPTY_ZIP = "PK\5\6";

  /** The prefetch size that covers a member's header, even after a deflate block's code tables. */
  private static final int MEMBER_PREFETCH_BYTES = 68 << 10;

  public NumpyFormat() {
    super("numpy", "npy", "npz");
  }

  @Override
  public boolean matchesSignature(HeaderContext context) throws IOException {
    String head = context.readHeadText();
    boolean npz = PathUtils.getExtension(context.file().path()).equals("npz");
    Optional<String> firstMember = LocalHeader.findMemberName(context.readHead());
    if (firstMember.isEmpty()) {
      return head.startsWith(NpyHeader.MAGIC) || (npz && head.startsWith(EMPTY_ZIP));
    }
    return firstMember.get().endsWith(NPY)
        || (npz
            && !firstMember.get().endsWith("/data.pkl")
            && listMembers(context).stream().anyMatch(member -> member.name().endsWith(NPY)));
  }

  @Override
  public FileMetadata readHeader(HeaderContext context) throws IOException {
    try (PickleSession pickles = new PickleSession(context)) {
      PickleTraverser traverser = new PickleTraverser(context, pickles);
      if (context.readHeadText().startsWith(NpyHeader.MAGIC)) {
        addArrays(context, pickles, traverser, null, context.bytes());
      } else {
        addMembers(context, pickles, traverser);
      }
      traverser.addGlobals();
    }
    return context.output().build();
  }

  private static Collection<ZipMember> listMembers(HeaderContext context) throws IOException {
    return ZipDirectory.read(context.session(), context.bytes(), context.limits()).values();
  }

  private static void addMembers(
      HeaderContext context, PickleSession pickles, PickleTraverser traverser) throws IOException {
    Collection<ZipMember> members = listMembers(context);
    for (ZipMember member : members) {
      ByteSource extent = member.extent();
      extent.collectFileRanges(
          0, Math.min(MEMBER_PREFETCH_BYTES, extent.length()), context.session());
    }
    for (ZipMember member : members) {
      String name = member.name();
      if (name.endsWith(NPY) && !name.startsWith("__MACOSX/")) {
        name = name.substring(0, name.length() - NPY.length());
        addArrays(context, pickles, traverser, name, member.getContent());
      } else {
        context.output().addEntry(name, "bytes", member.size() + " bytes");
        context.output().addOpaqueValue(name, InlineSource.of(member.crc()));
      }
    }
  }

  /** Adds one array, or several if they were saved consecutively to one open file. */
  private static void addArrays(
      HeaderContext context,
      PickleSession pickles,
      PickleTraverser traverser,
      @Nullable String name,
      ByteSource npy)
      throws IOException {
    PickleSession.Cursor cursor = pickles.open(npy);
    ByteSourceInputStream in = cursor.input();
    do {
      boolean isFirst = in.position() == 0;
      Object array;
      try {
        if (NpyHeader.skipMagic(in)) {
          array = readArray(context, cursor);
        } else if (isFirst) {
          throw new InvalidDataException("the file is damaged: a member is not an .npy array");
        } else {
          return;
        }
      } catch (InvalidDataException e) {
        throw e.withTensorName(name == null ? PathUtils.getStem(context.file().path()) : name);
      }
      traverser.add(name, array);
    } while (in.remaining() > 0);
  }

  private static Object readArray(HeaderContext context, PickleSession.Cursor cursor)
      throws IOException {
    NpyHeader header = NpyHeader.read(cursor.input());
    if (header.isObjectArray()) {
      return cursor.readPickle();
    }
    // NumPy has no bfloat16, so MLX and ml_dtypes save it as two raw bytes.
    NumpyType type =
        header.descr().matches("[<|]?V2")
            ? new NumpyType(DType.BFLOAT16, Short.BYTES, false, false)
            : NumpyType.parse(header.descr());
    Shape shape = header.shape();
    ByteSource stored = cursor.input().readSlice(type.computeByteCount(shape));
    return type.createTensor(
        context.session(), stored, shape, NumpyType.computeStrides(shape, header.fortranOrder()));
  }
}
