package io.tensorckpt.io;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.testing.TestCheckpoints;
import java.util.List;
import org.junit.jupiter.api.Test;

class ThreadsTest {
  private static final InheritableThreadLocal<String> CREDENTIAL = new InheritableThreadLocal<>();

  @Test
  void inheritsThreadLocalsOfEachCaller() {
    for (String credential : List.of("first", "second")) {
      CREDENTIAL.set(credential);
      assertThat(
              TestCheckpoints.ACCESS.threads().map(2, List.of(1, 2, 3), item -> CREDENTIAL.get()))
          .containsOnly(credential);
    }
    CREDENTIAL.remove();
  }
}
