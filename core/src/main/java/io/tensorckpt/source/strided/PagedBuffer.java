package io.tensorckpt.source.strided;

/** The target of a tile: arrays of {@code pageBytes} each, of which the last may be shorter. */
record PagedBuffer(byte[][] arrays, long pageBytes) {
  static PagedBuffer of(byte[] array) {
    return new PagedBuffer(new byte[][] {array}, Long.MAX_VALUE);
  }

  static PagedBuffer allocate(long length, int pageBytes) {
    byte[][] arrays = new byte[(int) ((length + pageBytes - 1) / pageBytes)][];
    for (int i = 0; i < arrays.length; i++) {
      arrays[i] = new byte[(int) Math.min(pageBytes, length - (long) i * pageBytes)];
    }
    return new PagedBuffer(arrays, pageBytes);
  }

  byte[] getPageAt(long position) {
    return arrays[(int) (position / pageBytes)];
  }
}
