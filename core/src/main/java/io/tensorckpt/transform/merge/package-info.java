/** Merges PEFT adapters into their base, and sums checkpoints and adapters. */
package io.tensorckpt.transform.merge;
