package io.tensorckpt.spark.function;

/**
 * One parameter of a function.
 *
 * @param nullable whether null means "left out" here, instead of making the result null
 */
record Parameter(String name, SqlType type, boolean optional, boolean nullable) {
  static Parameter required(String name, SqlType type) {
    return new Parameter(name, type, false, false);
  }

  static Parameter optional(String name, SqlType type) {
    return new Parameter(name, type, true, false);
  }
}
