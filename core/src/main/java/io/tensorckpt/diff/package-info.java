/** Pairs the tensors of two checkpoints: by name, by rule and by value. */
package io.tensorckpt.diff;
