/** Writes a DataFrame as a checkpoint. */
package io.tensorckpt.spark.write;
