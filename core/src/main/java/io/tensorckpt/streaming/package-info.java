/** Polls a directory that a trainer writes, for Structured Streaming and the watch command. */
package io.tensorckpt.streaming;
