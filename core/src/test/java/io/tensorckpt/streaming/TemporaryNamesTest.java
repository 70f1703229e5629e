package io.tensorckpt.streaming;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class TemporaryNamesTest {
  @ParameterizedTest
  @CsvSource({
    "tmp-checkpoint-20/model.safetensors, config.json, true",
    "step-2/model.safetensors.part, config.json, true",
    "step-2/model.safetensors.1a2b3c4d.partial, config.json, true",
    "step-2/model.bin._COPYING_, config.json, true",
    "step-2.incomplete/model.safetensors, config.json, true",
    "model.ckpt-20_temp/part-00000-of-00001.index, config.json, true",
    "step200-tmp/model.pt, step100/model.pt, true",
    "tmp_step_2.pt, step_1.pt, true",
    "last.tmp.pt, last.pt, true",
    "temp_0.7/checkpoint-1/model.pt, temp_0.9/checkpoint-1/model.pt, false",
    "temp_0.7/model.pt, 0.9/model.pt, false",
    "lr1-temp-0.7/model.pt, lr1/model.pt, false",
    "seed1_temp/checkpoint-1/model.pt, seed2/checkpoint-1/model.pt, false",
    "anneal_temp/model.pt, anneal/model.pt, false",
    "tmp/checkpoint-1/model.pt, config.json, false",
    "incomplete_data/model.pt, data/model.pt, false",
    "step-1/temp_scaler.pt, step-1/model.pt, false"
  })
  void siblingsDecideAmbiguousNames(String path, String otherPath, boolean expected) {
    String root = "file:/tmp/runs.tmp";
    TemporaryNames names =
        new TemporaryNames(root, List.of(root + "/" + path, root + "/" + otherPath));
    assertThat(names.isTemporary(root + "/" + path)).isEqualTo(expected);
  }
}
