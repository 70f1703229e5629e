package io.tensorckpt.benchmarks;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.util.Arrays;
import org.apache.spark.ml.linalg.DenseMatrix;
import org.apache.spark.sql.api.java.UDF3;

/** The MLlib baseline: the Frobenius norm of the smaller Gram matrix of a float32 matrix. */
public final class MllibGram implements UDF3<byte[], Long, Long, Double> {
  private static final long serialVersionUID = 1;

  @Override
  public Double call(byte[] data, Long rows, Long columns) {
    FloatBuffer floats = ByteBuffer.wrap(data).order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer();
    double[] values = new double[floats.remaining()];
    Arrays.setAll(values, floats::get);
    DenseMatrix matrix = new DenseMatrix(rows.intValue(), columns.intValue(), values, true);
    DenseMatrix gram =
        rows >= columns ? matrix.transpose().multiply(matrix) : matrix.multiply(matrix.transpose());
    double sum = 0;
    for (double value : gram.values()) {
      sum += value * value;
    }
    return Math.sqrt(sum);
  }
}
