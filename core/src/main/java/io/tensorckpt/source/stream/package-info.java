/** Sources that can only be read forward, such as compressed ones. */
package io.tensorckpt.source.stream;
