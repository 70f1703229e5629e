package io.tensorckpt.format.gguf;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A model that is split into several GGUF files. The first file references the others. */
final class SplitModel {
  private static final Pattern FIRST_PART = Pattern.compile("(?s)(.*-)00001(-of-(\\d{5})\\.gguf)");

  private SplitModel() {}

  static boolean isFirstPart(String fileName) {
    return FIRST_PART.matcher(fileName).matches();
  }

  static void addOtherParts(HeaderContext context, GgufMetadata metadata, long firstPartTensorCount)
      throws IOException {
    long partCount = metadata.getLong("split.count", 0);
    if (partCount <= 1 || metadata.getLong("split.no", 0) != 0) {
      return;
    }
    Matcher first = FIRST_PART.matcher(context.file().name());
    if (!first.matches() || Long.parseLong(first.group(3)) != partCount) {
      throw new InvalidDataException(
          "this is the first of %d parts, and the others are missing: parts are located by file name, so this file's name must end in -00001-of-%05d.gguf",
          partCount, partCount);
    }
    List<String> names = new ArrayList<>();
    for (int number = 2; number <= partCount; number++) {
      String name = String.format(Locale.ROOT, "%s%05d%s", first.group(1), number, first.group(2));
      names.add(name);
      // Reference all existing parts first, so that a missing part causes one error, not several.
      context.siblings().find(name).ifPresent(part -> context.output().addPart(part, null));
    }
    long totalTensorCount = firstPartTensorCount;
    for (String name : names) {
      totalTensorCount += readTensorCount(context, context.siblings().require(name));
    }
    long declared = metadata.getLong("split.tensors.count", totalTensorCount);
    if (totalTensorCount != declared) {
      throw new InvalidDataException(
          "its %d parts hold %d tensors, not the %d that split.tensors.count declares: one is damaged or belongs to"
              + " another model",
          partCount, totalTensorCount, declared);
    }
  }

  private static long readTensorCount(HeaderContext context, StoredFile part) {
    try {
      return new HeaderInput(context, ByteSource.of(part)).readCount(1, "tensors");
    } catch (IOException | InvalidDataException e) {
      throw FileReadException.of(part.path(), e);
    }
  }
}
