/**
 * Measurements of one matrix that take their own passes: spectra, quantization error, token rows.
 */
package io.tensorckpt.analysis;
