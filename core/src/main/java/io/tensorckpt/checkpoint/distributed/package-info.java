/** Merges the per-rank files of a distributed training run. */
package io.tensorckpt.checkpoint.distributed;
