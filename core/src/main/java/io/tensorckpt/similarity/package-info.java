/** Finds duplicates and families among many models, from the sketches of their tensors. */
package io.tensorckpt.kin;
