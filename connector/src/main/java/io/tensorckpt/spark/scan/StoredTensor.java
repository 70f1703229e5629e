package io.tensorckpt.spark.scan;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.ConstantOperand;
import io.tensorckpt.option.OnError;
import io.tensorckpt.scan.TaskReader;
import io.tensorckpt.source.descriptor.StoredOperand;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.spark.exec.Serialized;
import io.tensorckpt.spark.exec.SparkExecutor;
import io.tensorckpt.tensor.TensorType;
import java.io.IOException;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.util.function.Function;
import org.apache.commons.codec.digest.DigestUtils;
import org.jspecify.annotations.Nullable;

/** A tensor's descriptor, with the file system configuration that a function needs to read it. */
public record StoredTensor(TensorDescriptor descriptor, SparkExecutor.TaskScopeFactory scopes)
    implements Serializable {
  /** Not the index of any argument, whose window may be open while a constant is read. */
  private static final int CONSTANT_BUFFER_INDEX = -1;

  /** Returns the result of {@code action}, or throws if a file that it read has changed. */
  public static <T extends @Nullable Object> T read(
      SparkExecutor.TaskScopeFactory scopes, Function<ReadSession, T> action) {
    try (TaskReader reader = new TaskReader(RowReader.createFunctionScope(scopes), OnError.FAIL)) {
      return reader.<T>read(
          action,
          failure -> {
            throw failure;
          });
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** The operand's key covers the version of each file, so a changed file is never a cache hit. */
  public ConstantOperand toConstant() {
    return new ConstantOperand(
        DigestUtils.sha256Hex(Serialized.serialize(descriptor)),
        new TensorType(descriptor.dtype(), descriptor.shape()),
        action ->
            read(
                scopes,
                session ->
                    action.apply(new StoredOperand(descriptor, session, CONSTANT_BUFFER_INDEX))));
  }
}
