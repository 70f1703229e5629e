package io.tensorckpt.fuzz;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Path;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** A seed that is rejected after packing would limit the fuzzer to error paths. */
class SeedsTest {
  @ParameterizedTest
  @EnumSource
  void seedsLoadWithoutError(Target target, @TempDir Path tempDirectory) throws IOException {
    FuzzHarness harness = new FuzzHarness(target, tempDirectory);
    assertThat(harness.createSeeds()).isNotEmpty();
    for (byte[] seed : harness.createSeeds()) {
      assertThat(harness.run(seed, true).error()).isNull();
    }
  }
}
