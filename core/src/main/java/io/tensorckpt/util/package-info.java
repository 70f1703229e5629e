/** Text formatting and small accumulators. */
package io.tensorckpt.util;
