package io.tensorckpt.engine;

import io.tensorckpt.analysis.WeightMatrices;
import io.tensorckpt.exec.Task;
import io.tensorckpt.exec.TaskScope;
import io.tensorckpt.kernel.LowRankFactors;
import io.tensorckpt.option.OnError;
import io.tensorckpt.scan.TaskReader;
import io.tensorckpt.source.InlineSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;

/**
 * Computes the LoRA factors of one linear layer's change.
 *
 * @param isTransposed whether the weight is stored as {@code [inputs, outputs]}
 */
record FactorizationTask(
    String module, TensorDescriptor tuned, TensorDescriptor base, boolean isTransposed, int rank)
    implements Task<FactorizationTask.Factors> {
  /**
   * @param a float32, of shape {@code [rank, inputs]}
   * @param b float32, of shape {@code [outputs, rank]}
   * @param norm the Frobenius norm of {@code b * a}
   */
  record Factors(byte[] a, byte[] b, double norm) implements Serializable {}

  long getResultBytes() {
    return (long) Float.BYTES * rank * (base.shape().dim(0) + base.shape().dim(1));
  }

  @Override
  public Factors run(TaskScope scope) throws IOException {
    try (TaskReader reader = new TaskReader(scope, OnError.FAIL)) {
      LowRankFactors factors =
          reader.read(
              session ->
                  WeightMatrices.computeFor(
                      tuned,
                      () ->
                          LowRankFactors.compute(
                              WeightMatrices.openDifference(tuned, base, session), rank)),
              failure -> {
                throw failure;
              });
      return new Factors(
          encodeFactor(isTransposed ? factors.left() : factors.right(), false),
          encodeFactor(isTransposed ? factors.right() : factors.left(), true),
          factors.norm());
    }
  }

  /** Encodes {@code vectors} as the rows of a matrix, or as its columns. */
  private static byte[] encodeFactor(float[][] vectors, boolean asColumns) {
    int length = vectors[0].length;
    ByteBuffer bytes =
        ByteBuffer.allocate(Float.BYTES * vectors.length * length).order(ByteOrder.LITTLE_ENDIAN);
    for (int k = 0; k < vectors.length; k++) {
      for (int i = 0; i < length; i++) {
        bytes.putFloat(
            Float.BYTES * (asColumns ? i * vectors.length + k : k * length + i), vectors[k][i]);
      }
    }
    return bytes.array();
  }

  /** Returns the two tensors, under the names that PEFT saves. */
  List<TensorDescriptor> toTensors(Factors factors) {
    return List.of(
        createTensor("A", factors.a, rank, base.shape().dim(isTransposed ? 0 : 1)),
        createTensor("B", factors.b, base.shape().dim(isTransposed ? 1 : 0), rank));
  }

  private TensorDescriptor createTensor(String letter, byte[] data, long rows, long columns) {
    String name = "base_model.model." + module + ".lora_" + letter + ".weight";
    return new TensorDescriptor(
        name, DType.FLOAT32, Shape.of(rows, columns), new InlineSource(data), tuned.file());
  }
}
