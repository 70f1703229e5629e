/**
 * This package and its subpackages hold all use of Spark's internals. Each use has a fallback on
 * public API.
 */
package io.tensorckpt.spark.internal;
