package io.tensorckpt.option;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import io.tensorckpt.format.Limits;
import io.tensorckpt.view.ViewType;
import io.tensorckpt.write.WriteOptions;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ReadOptionsTest {
  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          view | stat | tensors, chunks, stats
          view | diff | base
          base | /model | view=diff
          onError | skip | fail, row
          sha256 | yes | true, false
          cast | int8 | bfloat16
          names | torch | hf
          rtol | -1 | not negative
          atol | NaN | finite
          quantiles | 50,99 | from 0 to 1
          histogram | 1.5 | whole number
          histogramRange | 1,1 | lo below hi
          singularValues | 5000 | 1024
          chunkBytes | 0 | 64m
          maxPartitionBytes | lots | 64m
          remap | a -> b | REGEX => REPLACEMENT
          base.remap | a => $1 | No group 1
          remap | ( => b | Unclosed group
          transpose | *.weight | regex
          pathGlobFilter | [a | glob
          modifiedAfter | yesterday | a time such as
          quantile | 0.5 | did you mean quantiles?
          on_error | row | did you mean onError?
          base.sha256 | true | unknown option
          """)
  void rejectsInvalidValuesAndNamesTheOption(String name, String value, String expectedMessage) {
    assertThatIllegalArgumentException()
        .isThrownBy(() ->
            ViewType.createView(
                ReadOptions.parse(List.of(), Map.of(name, value), Defaults.WITHOUT_SPARK)))
        .withMessageContaining(name.equals("view") ? value : name)
        .withMessageContaining(expectedMessage);
  }

  @Test
  void everyDefaultIsValid() {
    Options unset = new Options(Map.of());
    assertThat(Option.getAll())
        .filteredOn(option -> option.defaultText() != null)
        .isNotEmpty()
        .allSatisfy(option -> assertThat(unset.get(option)).isNotNull());
    assertThat(ReadOptions.parse(List.of(), Map.of(), Defaults.WITHOUT_SPARK).getLimits())
        .isEqualTo(Limits.DEFAULT);
    assertThat(unset.get(Option.MAX_SHARD_BYTES)).isEqualTo(WriteOptions.DEFAULT_MAX_SHARD_BYTES);
  }

  @Test
  void acceptsCaseAndFormatVariants() {
    ReadOptions options =
        ReadOptions.parse(
            List.of(),
            Map.of(
                "VIEW",
                " Stats",
                "sha256",
                "True",
                "quantiles",
                "[0.5, 1e-2]",
                "chunkbytes",
                "2MB",
                "fs.s3a.path.style.access",
                "true"),
            Defaults.WITHOUT_SPARK);
    assertThat(ViewType.of(options)).isEqualTo(ViewType.STATS);
    assertThat(options.get(Option.SHA256)).isTrue();
    assertThat(options.get(Option.QUANTILES)).containsExactly(0.5, 0.01);
    assertThat(options.get(Option.CHUNK_BYTES)).isEqualTo(2 << 20);
  }
}
