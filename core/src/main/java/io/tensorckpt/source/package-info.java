/** Lazy descriptions of where a tensor's bytes come from. They compose. */
package io.tensorckpt.source;
