/** Finds files, and groups them into checkpoints. */
package io.tensorckpt.checkpoint;
