package io.tensorckpt.format.paddle;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.io.FileRange;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/** Reads parameter files, which store no names, and assigns names to their tensors. */
record ParameterFileReader(HeaderContext context) {
  private static final int HEADER_PREFETCH_BYTES = 4 << 10;

  /** Requires exactly one tensor per name, because any other count would misalign the names. */
  void readNamed(StoredFile file, List<String> names) {
    ByteSourceInputStream in = context.openInput(ByteSource.of(file));
    for (String name : names) {
      try {
        addTensor(name, LodTensor.read(in, context::openInput), file);
      } catch (IOException | InvalidDataException e) {
        throw FileReadException.of(file.path(), e).withTensorName(name);
      }
    }
    if (in.remaining() > 0) {
      throw new FileReadException(
          file.path(),
          "it holds more data than the "
              + names.size()
              + " variables that the program lists for it, so names cannot be assigned to them");
    }
  }

  /** Reads one file per variable, named after the variable. */
  void readSeparate(List<String> names) throws IOException {
    for (String name : names) {
      // Reference the existing files first, so that they do not form a checkpoint of their own.
      context
          .siblings()
          .find(name)
          .map(context.output()::addReferencedFile)
          .ifPresent(this::prefetchHeader);
    }
    for (String name : names) {
      readNamed(context.siblings().require(name), List.of(name));
    }
  }

  /**
   * Without a program, a single variable is named after its file, and combined variables by index.
   */
  void readUnnamed() throws IOException {
    StoredFile file = context.file();
    ByteSourceInputStream in = context.openInput(context.bytes());
    // Set before parsing, so that a corrupt variable fails the directory's whole checkpoint.
    context
        .output()
        .setMergesWithDirectory(
            !PaddleFiles.hasParameterExtension(file.name())
                && context.siblings().find(PaddleFiles.PROGRAM).isEmpty());
    List<LodTensor> tensors = new ArrayList<>();
    do {
      context.limits().checkTensorCount(tensors.size() + 1L);
      tensors.add(LodTensor.read(in, context::openInput));
    } while (in.remaining() > 0);
    if (tensors.size() > 1 || PaddleFiles.hasParameterExtension(file.name())) {
      context.output().setMergesWithDirectory(false);
      for (int i = 0; i < tensors.size(); i++) {
        addTensor(Integer.toString(i), tensors.get(i), file);
      }
      return;
    }
    addTensor(file.name(), tensors.get(0), file);
  }

  private void prefetchHeader(StoredFile file) {
    context
        .session()
        .prefetch(new FileRange(file, 0, Math.min(HEADER_PREFETCH_BYTES, file.length())));
  }

  private void addTensor(String name, LodTensor tensor, StoredFile file) {
    context.output().addTensor(name, tensor.dtype(), tensor.shape(), tensor.data(), file);
  }
}
