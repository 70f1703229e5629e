/** Every check, and the verdicts that follow from the findings. */
package io.tensorckpt.audit;
