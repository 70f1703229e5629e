package io.tensorckpt.cli;

import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Remembers a failed write, which a {@code PrintWriter} swallows. */
final class StandardOutput extends FileOutputStream {
  private @Nullable IOException failure;

  StandardOutput() {
    super(FileDescriptor.out);
  }

  @Override
  public void write(byte[] bytes, int from, int count) {
    try {
      if (failure == null) {
        super.write(bytes, from, count);
      }
    } catch (IOException e) {
      failure = e;
    }
  }

  /** Returns the error of a failed write, other than a closed pipe such as that of {@code head}. */
  Optional<String> getWriteError() {
    return Optional.ofNullable(failure)
        .map(IOException::getMessage)
        .filter(reason -> !reason.equals("Broken pipe"));
  }
}
