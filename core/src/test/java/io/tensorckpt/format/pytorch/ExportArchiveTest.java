package io.tensorckpt.format.pytorch;

import static io.tensorckpt.format.pytorch.PickleFixtures.assertRejected;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Tests corrupt {@code .pt2} archives, and layouts that current torch no longer writes. */
class ExportArchiveTest {
  private static final String TABLE =
      """
      {"config": {"w": {"path_name": "weight_0", "use_pickle": false, "tensor_meta": {"dtype": 7,
       "sizes": [{"as_int": 2}], "strides": [{"as_int": 1}], "storage_offset": {"as_int": 0},
       "layout": 7}}}}\
      """;

  private final Path file;
  private final Map<String, byte[]> members = new LinkedHashMap<>();

  ExportArchiveTest(@TempDir Path directory) {
    this.file = directory.resolve("model.pt2");
  }

  private void putMember(String member, String content) {
    members.put(member, content.getBytes(UTF_8));
  }

  private void putProgram(String name, String table) {
    putMember("m/archive_format", "pt2");
    putMember("m/models/" + name + ".json", "{}");
    putMember("m/data/weights/" + name + "_weights_config.json", table);
    putMember("m/data/constants/" + name + "_constants_config.json", "{\"config\": {}}");
    putMember("m/data/weights/weight_0", "abcdefgh");
    putMember("m/data/weights/hollow", "");
  }

  @ParameterizedTest
  @CsvSource({
    "serialized_exported_program.json, serialized_state_dict.json, serialized_constants.json",
    "serialized_exported_program.json, serialized_state_dict.pt, serialized_constants.pt",
    "m/archive_format m/models/model.json, m/data/weights/model.pt, m/data/constants/model.pt"
  })
  void readsNestedArchivesOfOlderVersions(String markerMembers, String weights, String constants)
      throws IOException {
    Path views = TestCheckpoints.FIXTURES.resolve("pytorch/views.pt");
    for (String markerMember : markerMembers.split(" ", -1)) {
      putMember(markerMember, "{}");
    }
    members.put(weights, Files.readAllBytes(views));
    members.put(constants, Files.readAllBytes(views));
    var actual = TestCheckpoints.loadTensors(PickleFixtures.writeZip(file, members));
    var expected = TestCheckpoints.loadTensors(views);
    assertThat(actual).hasSize(2 * expected.size());
    expected.forEach((name, tensor) -> {
      assertThat(actual.get(name).data()).isEqualTo(tensor.data());
      assertThat(actual.get("CONSTANTS." + name).data()).isEqualTo(tensor.data());
    });
  }

  @Test
  void prefixesTensorsWithProgramName() throws IOException {
    putProgram("encoder", TABLE);
    putProgram("decoder", TABLE);
    assertThat(TestCheckpoints.loadTensors(PickleFixtures.writeZip(file, members)))
        .containsOnlyKeys("encoder.w", "decoder.w");
  }

  @Test
  void swapsBigEndianValues() throws IOException {
    putProgram("model", TABLE);
    putMember("m/byteorder", "big");
    assertThat(TestCheckpoints.loadTensors(PickleFixtures.writeZip(file, members)).get("w").data())
        .isEqualTo("dcbahgfe".getBytes(UTF_8));
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '`',
      value = {
        "weight_0 | hollow | 'w': it is a meta or fake tensor",
        "weight_0 | weight_1 | 'm/data/weights/weight_1' is missing",
        "\"dtype\": 7 | \"dtype\": 99 | 'w': dtype 99",
        "\"layout\": 7 | \"layout\": 1 | layout 1 is unsupported",
        "\"as_int\": 2 | \"as_int\": 3 | tensor 'w'",
        "[{\"as_int\": 1}] | [] | tensor 'w'",
        "\"as_int\": 2 | \"as_expr\": {} | invalid size",
        "}}}} | }} | truncated"
      })
  void rejectsInvalidTableWithCause(String validText, String invalidText, String cause)
      throws IOException {
    putProgram("model", TABLE.replace(validText, invalidText));
    assertRejected(PickleFixtures.writeZip(file, members), cause);
  }

  @Test
  void rejectsPickleReferencedTwice() throws IOException {
    String entry = "{\"path_name\": \"pickled\", \"use_pickle\": true}";
    putProgram("model", "{\"config\": {\"a\": " + entry + ", \"b\": " + entry + "}}");
    members.put("m/data/weights/pickled", PickleFixtures.encodePickle(PickleFixtures.ARRAY));
    assertRejected(PickleFixtures.writeZip(file, members), "'m/data/weights/pickled' twice");
  }

  @Test
  void rejectsArchiveWithoutProgram() throws IOException {
    putMember("m/data/aotinductor/model/model.wrapper.so", "code");
    putMember("m/archive_format", "pt2");
    assertRejected(
        PickleFixtures.writeZip(file, members), "Compiled PyTorch weights are unsupported");
    members.remove("m/data/aotinductor/model/model.wrapper.so");
    assertRejected(PickleFixtures.writeZip(file, members), "exported program is missing");
  }
}
