/** Files on disk, HDFS and S3: listing, ranged reads and read-ahead. */
package io.tensorckpt.io;
