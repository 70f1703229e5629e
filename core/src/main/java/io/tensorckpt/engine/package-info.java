/** Runs queries, reports and conversions on any executor, for callers that have no DataFrames. */
package io.tensorckpt.engine;
