/** Declares every option, and parses a user's values. */
package io.tensorckpt.option;
