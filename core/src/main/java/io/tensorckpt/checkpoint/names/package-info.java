/** The names that transformers gives tensors in memory, against those in files. */
package io.tensorckpt.checkpoint.names;
