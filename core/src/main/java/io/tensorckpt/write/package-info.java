/** Lays out, writes and commits checkpoints. */
package io.tensorckpt.write;
