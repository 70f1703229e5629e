/** Renders typed records and findings as text or HTML. */
package io.tensorckpt.report;
