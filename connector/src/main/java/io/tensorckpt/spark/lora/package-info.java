/** Adapter extraction as a data source, for clients without a JVM. */
package io.tensorckpt.spark.lora;
