/** Declares each view's columns over a scan's records. Column names appear only here. */
package io.tensorckpt.view;
