/** Optimizer rules, and inspection of logical plans. */
package io.tensorckpt.spark.internal.optimizer;
