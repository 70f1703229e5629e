/** Sources that transform another source in fixed-size units. */
package io.tensorckpt.source.converted;
