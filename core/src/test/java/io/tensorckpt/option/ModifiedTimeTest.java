package io.tensorckpt.option;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.io.StoredFile;
import io.tensorckpt.testing.Rows;
import java.time.Instant;
import java.util.List;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ModifiedTimeTest {
  @ParameterizedTest
  @CsvSource({
    "modifiedAfter=2024-06-01T11:59:59, UTC, true",
    "modifiedAfter=2024-06-01T12:00:00, UTC, false",
    "modifiedBefore=2024-06-01T12:00:00, UTC, false",
    "modifiedAfter=2024-06-01 20:59:59, Asia/Tokyo, true",
    "modifiedAfter=2024-06-01 21:00:01, Asia/Tokyo, false",
    "modifiedAfter=2024-06-01T12:00:01Z, Asia/Tokyo, false",
    "modifiedBefore=2024-06-02, UTC, true",
    "modifiedBefore=2024-06-02, Pacific/Kiritimati, false"
  })
  void boundsAreExclusiveAndInTheTimeZone(String option, String timeZone, boolean expected) {
    long modificationTime = Instant.parse("2024-06-01T12:00:00Z").toEpochMilli();
    ReadOptions options =
        ReadOptions.parse(
            List.of("file:/m"),
            Rows.parseOptions(option, "timeZone=" + timeZone),
            Defaults.WITHOUT_SPARK);
    StoredFile file = new StoredFile("file:/m/model.safetensors", 1, modificationTime, "", null);
    assertThat(options.loaded().createFileFilter().test(file)).isEqualTo(expected);
  }
}
