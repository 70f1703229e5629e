/** Aggregates tensor values into the mergeable statistics of the stats and diff views. */
package io.tensorckpt.aggregate;
