/** The Spark data source, and its entry points. */
package io.tensorckpt.spark;
