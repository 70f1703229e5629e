/** Transforms that change dtypes. */
package io.tensorckpt.transform.cast;
