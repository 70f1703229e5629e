/** Plans queries from headers, and runs tasks that turn tensors into typed records. */
package io.tensorckpt.scan;
