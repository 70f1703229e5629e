package io.tensorckpt.format.hdf5;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.zip.ZipDirectory;
import io.tensorckpt.format.zip.ZipMember;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.BufferUnderflowException;

/** Keras's weights: an HDF5 file, alone or inside a {@code .keras} archive. */
public final class KerasFormat extends FormatReader {
  private static final String WEIGHTS_MEMBER = "model.weights.h5";

  public KerasFormat() {
    super("keras", "h5", "hdf5", "keras");
  }

  @Override
  public boolean mayHoldNonModelData() {
    return true;
  }

  @Override
  public boolean matchesSignature(HeaderContext context) throws IOException {
    return context.readHeadText().startsWith(Hdf5Parser.MAGIC)
        || (context.file().name().endsWith(".keras") && context.readHeadText().startsWith("PK"));
  }

  @Override
  public FileMetadata readHeader(HeaderContext context) throws IOException {
    ByteSource file = context.bytes();
    if (!context.readHeadText().startsWith(Hdf5Parser.MAGIC)) {
      ZipMember member =
          ZipDirectory.read(context.session(), file, context.limits()).get(WEIGHTS_MEMBER);
      if (member == null) {
        throw InvalidDataException.unsupported("the archive has no %s", WEIGHTS_MEMBER);
      }
      file = member.getContent();
    }
    Hdf5Parser parser = new Hdf5Parser(context.openInput(file), context.limits());
    try {
      new Hdf5Traverser(context, file, parser).visit("", parser.rootAddress, 1);
    } catch (BufferUnderflowException | IndexOutOfBoundsException e) {
      throw new InvalidDataException("the file is damaged: an HDF5 header message is too short");
    }
    return context.output().build();
  }
}
