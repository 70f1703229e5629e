package io.tensorckpt.io;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;

class BlockSizerTest {
  private static final long MIB = 1 << 20;
  private static final StoredFile FILE = createFile("s3a://bucket/model/a");

  private final BlockSizer sizer = new BlockSizer(4 * MIB);

  @Test
  void usesManyRequestsOnSlowStore() {
    recordRequest(16 * MIB, 90e6);
    assertThat(chooseBlockMib(FILE, 50, 256)).isEqualTo(4);
    assertThat(chooseBlockMib(FILE, 500, 256)).isEqualTo(8);
    assertThat(chooseBlockMib(FILE, 5000, 4096)).isEqualTo(16);
    assertThat(chooseBlockMib(FILE, 5000, 64)).isEqualTo(4);
    assertThat(sizer.chooseSizes(FILE, 5000 * MIB, 100 * MIB, 4096 * MIB))
        .isEqualTo(new BlockSizer.Sizes(4 * MIB, 512 * MIB));
  }

  @Test
  void usesFewLargeRequestsOnFastStoreOnly() {
    recordRequest(4 * MIB, 1e9);
    assertThat(sizer.chooseSizes(createFile("s3a://bucket/b"), 5000 * MIB, 5000 * MIB, 4096 * MIB))
        .isEqualTo(new BlockSizer.Sizes(64 * MIB, 256 * MIB));
    assertThat(chooseBlockMib(FILE, 5000, 64)).isEqualTo(16);
    assertThat(chooseBlockMib(createFile("s3a://other/model/a"), 5000, 4096)).isEqualTo(16);
  }

  @Test
  void returnsToManyRequestsWhenStoreSlowsDown() {
    recordRequest(4 * MIB, 1e12);
    recordRequest(64 * MIB, 40e6);
    assertThat(chooseBlockMib(FILE, 500, 256)).isEqualTo(64);
    for (int i = 0; i < 24; i++) {
      recordRequest(64 * MIB, 40e6);
    }
    assertThat(chooseBlockMib(FILE, 500, 256)).isEqualTo(8);
  }

  private void recordRequest(long length, double bytesPerSecond) {
    sizer.recordRequest(new FileRange(FILE, 0, length), (long) (length / bytesPerSecond * 1e9));
  }

  private long chooseBlockMib(StoredFile file, long rangeMib, long shareMib) {
    return sizer.chooseSizes(file, rangeMib * MIB, rangeMib * MIB, shareMib * MIB).blockBytes()
        / MIB;
  }

  private static StoredFile createFile(String path) {
    return new StoredFile(path, Long.MAX_VALUE, 0, "", null);
  }
}
