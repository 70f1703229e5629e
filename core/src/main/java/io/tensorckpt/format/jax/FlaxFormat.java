package io.tensorckpt.format.jax;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import java.io.IOException;
import java.util.regex.Pattern;

/** Flax's checkpoint: a single MessagePack map, which has no signature. */
public final class FlaxFormat extends FormatReader {
  private static final Pattern FILE_NAME =
      Pattern.compile("(?s).*(flax|jax).*\\.msgpack|checkpoint_\\d+");
  private static final Pattern MAP_OF_NAMES =
      Pattern.compile("(?s)([\\x81-\\x8f]|\\xde..|\\xdf....)[\\xa1-\\xbf\\xd9]");

  /**
   * Matches an extension of type 1, whose three-element list starts with a shape and a dtype name.
   */
  private static final Pattern ARRAY =
      Pattern.compile("(?s)\\x01\\x93[\\x90-\\x9f].{0,40}[\\xa4-\\xaf](b?float|u?int|bool)");

  public FlaxFormat() {
    super("flax");
  }

  @Override
  public boolean matchesSignature(HeaderContext context) throws IOException {
    String name = context.file().name();
    return MAP_OF_NAMES.matcher(context.readHeadText()).lookingAt()
        && (FILE_NAME.matcher(name).matches()
            || name.endsWith(".msgpack")
            || ARRAY.matcher(context.readHeadText()).find());
  }

  public static boolean isModelFileName(String fileName) {
    return fileName.endsWith(".msgpack") && FILE_NAME.matcher(fileName).matches();
  }

  @Override
  public FileMetadata readHeader(HeaderContext context) throws IOException {
    try {
      FlaxTraverser.addTensors(context, context.file());
    } finally {
      if (context.output().getTensorCount() == 0
          && !FILE_NAME.matcher(context.file().name()).matches()
          && !ARRAY.matcher(context.readHeadText()).find()) {
        context.output().markSkipped("this MessagePack holds no arrays");
      }
    }
    return context.output().build();
  }
}
