/** Matches checkpoints and tensors with those that a diff compares them to. */
package io.tensorckpt.checkpoint.pair;
