/**
 * The {@code FormatReader} interface and its input and result. Each subpackage reads one format or
 * container.
 */
package io.tensorckpt.format;
