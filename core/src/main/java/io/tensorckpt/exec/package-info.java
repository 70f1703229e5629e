/** Tasks, the executor interface, and its thread pool implementation. */
package io.tensorckpt.exec;
