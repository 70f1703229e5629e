/** The SQL functions. */
package io.tensorckpt.spark.function;
