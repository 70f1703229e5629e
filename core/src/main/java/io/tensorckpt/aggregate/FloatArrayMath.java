package io.tensorckpt.aggregate;

/** Float64 arithmetic on small float arrays. */
public final class FloatArrayMath {
  private FloatArrayMath() {}

  public static double dot(float[] first, float[] second) {
    double sum = 0;
    for (int i = 0; i < first.length; i++) {
      sum += (double) first[i] * second[i];
    }
    return sum;
  }

  public static double norm(float[] vector) {
    return Math.sqrt(dot(vector, vector));
  }

  public static double distance(float[] first, float[] second) {
    double squares = 0;
    for (int i = 0; i < first.length; i++) {
      double difference = (double) first[i] - second[i];
      squares += difference * difference;
    }
    return Math.sqrt(squares);
  }

  public static double cosine(float[] first, float[] second) {
    return dot(first, second) / Math.sqrt(dot(first, first) * dot(second, second));
  }
}
