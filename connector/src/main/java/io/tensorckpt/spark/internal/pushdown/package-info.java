/** Pushes any Catalyst filter down to planning. */
package io.tensorckpt.spark.internal.pushdown;
