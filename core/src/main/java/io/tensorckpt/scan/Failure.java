package io.tensorckpt.scan;

import io.tensorckpt.io.FileReadException;
import io.tensorckpt.tensor.FailureKind;
import java.io.Serializable;

/** The error of a record that stands for something that could not be read. */
public record Failure(String message, FailureKind kind) implements Serializable {
  public static Failure of(FileReadException exception) {
    return new Failure(String.valueOf(exception.getMessage()), exception.kind());
  }
}
