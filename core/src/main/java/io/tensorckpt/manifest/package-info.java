/** Finds and parses the digests and signatures that are stored with a model. */
package io.tensorckpt.manifest;
