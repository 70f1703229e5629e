/** Runs tasks as Spark jobs. */
package io.tensorckpt.spark.exec;
