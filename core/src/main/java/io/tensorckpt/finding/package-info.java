/** The data types of an audit's results. The checks that produce them are in {@code audit}. */
package io.tensorckpt.finding;
