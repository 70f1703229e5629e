/** The Data Source V2 table of a view. */
package io.tensorckpt.spark.table;
