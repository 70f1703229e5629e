/** Gives the engine's plan and rows to Spark. */
package io.tensorckpt.spark.scan;
