/** Relatives from stored sketches, on any number of executors. */
package io.tensorckpt.spark.relatives;
