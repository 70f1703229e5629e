package io.tensorckpt.transform.merge;

import static io.tensorckpt.transform.merge.AdapterFiles.KEY_PREFIX;
import static io.tensorckpt.transform.merge.AdapterFiles.createRankOneFactors;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.TreeMap;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** A tensor's last element is 1 in the base, 13 after a LoRA, and 5 where it was saved. */
class TiedMergeTest {
  private static final String TIED = "{'tie_word_embeddings': true}";
  private static final String UNTIED = "{'tie_word_embeddings':false}";

  @TempDir Path directory;

  private static SafetensorsBuilder addSaved(SafetensorsBuilder weights, String key) {
    return weights.withTensor(KEY_PREFIX + key, DType.FLOAT32, Shape.of(2, 2), 5, 5, 5, 5);
  }

  private Path saveBase(String config, String... names) throws IOException {
    Path base = AdapterFiles.saveBase(directory.resolve("base"), names);
    AdapterFiles.writeJson(base.resolve("config.json"), config);
    return base;
  }

  /** Returns the last element of each merged tensor. */
  private Map<String, Integer> merge(Path base, SafetensorsBuilder weights, String settings)
      throws IOException {
    Path adapter = AdapterFiles.saveAdapter(directory.resolve("adapter"), weights, settings);
    Rows.convert(base, directory.resolve("out"), "adapter=" + adapter);
    Map<String, Integer> lastElements = new TreeMap<>();
    TestCheckpoints.loadTensors(directory.resolve("out"))
        .forEach((name, tensor) -> {
          double[] values = TestCheckpoints.decodeValues(tensor);
          lastElements.put(name, (int) values[values.length - 1]);
        });
    return lastElements;
  }

  private String readOutputConfig() throws IOException {
    return Files.readString(directory.resolve("out/config.json"))
        .replaceAll("\\s", "")
        .replace('"', '\'');
  }

  @ParameterizedTest
  @CsvSource({
    "lm_head, false, 1, 13",
    "embed_tokens, false, 13, 1",
    "lm_head, true, 1, 13",
    "embed_tokens, true, 13, 1"
  })
  void loraOnOneTiedNameUntiesTheModel(String module, boolean storesHead, int embedding, int head)
      throws IOException {
    Path base =
        storesHead
            ? saveBase(TIED, "embed_tokens.weight", "lm_head.weight")
            : saveBase(TIED, "embed_tokens.weight");
    assertThat(merge(base, createRankOneFactors(module), ""))
        .isEqualTo(Map.of("embed_tokens.weight", embedding, "lm_head.weight", head));
    assertThat(readOutputConfig()).isEqualTo(UNTIED);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      value = {
        "{'a': 1} | wte | lm_head | {'tie_word_embeddings':false,'a':1}",
        "{'model_type': 'whisper'} | model.decoder.embed_tokens | proj_out | {'tie_word_embeddings':false,'model_type':'whisper'}",
        "{'vocab_size': 2} | backbone.embeddings | lm_head | {'tie_word_embeddings':false,'vocab_size':2}",
        "{'text_config': {'tie_word_embeddings': true}} | language_model.model.embed_tokens | language_model.lm_head"
            + " | {'tie_word_embeddings':false,'text_config':{'tie_word_embeddings':false}}"
      })
  void savedEmbeddingLeavesTheHeadUnchanged(
      String config, String embedding, String head, String expectedConfig) throws IOException {
    Path base = saveBase(config, embedding + ".weight", "h.0.q.weight");
    SafetensorsBuilder weights = addSaved(createRankOneFactors("h.0.q"), embedding + ".weight");
    assertThat(merge(base, weights, ", 'modules_to_save': ['" + embedding + "']"))
        .isEqualTo(Map.of(embedding + ".weight", 5, head + ".weight", 1, "h.0.q.weight", 13));
    assertThat(readOutputConfig()).isEqualTo(expectedConfig);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      value = {"\"\"", ", 'modules_to_save': ['embed_tokens'], 'ensure_weight_tying': true"})
  void savedCopiesOfOneParameterStayTied(String settings) throws IOException {
    Path base = saveBase(TIED, "embed_tokens.weight", "q.weight");
    SafetensorsBuilder weights =
        addSaved(addSaved(createRankOneFactors("q"), "embed_tokens.weight"), "lm_head.weight");
    assertThat(merge(base, weights, settings))
        .isEqualTo(Map.of("embed_tokens.weight", 5, "q.weight", 13));
    assertThat(readOutputConfig()).contains("true");
  }

  @Test
  void savedBaseLayerReachesBothTiedNames() throws IOException {
    SafetensorsBuilder weights =
        addSaved(createRankOneFactors("lm_head"), "lm_head.base_layer.weight");
    assertThat(merge(saveBase(TIED, "embed_tokens.weight"), weights, ""))
        .isEqualTo(Map.of("embed_tokens.weight", 5, "lm_head.weight", 17));
  }

  @Test
  void tiedFactorsAreAppliedOnceToEachName() throws IOException {
    SafetensorsBuilder weights =
        createRankOneFactors("lm_head")
            .withTensor(
                KEY_PREFIX + "embed_tokens.lora_embedding_A", DType.FLOAT32, Shape.of(1, 2), 1, 3)
            .withTensor(
                KEY_PREFIX + "embed_tokens.lora_embedding_B", DType.FLOAT32, Shape.of(2, 1), 1, 2);
    assertThat(
            merge(saveBase(TIED, "embed_tokens.weight"), weights, ", 'ensure_weight_tying': true"))
        .isEqualTo(Map.of("embed_tokens.weight", 13, "lm_head.weight", 13));
  }

  @Test
  void untiedBertDecoderGetsItsOwnBias() throws IOException {
    Path base = saveBase(TIED);
    new SafetensorsBuilder()
        .withTensor("bert.word_embeddings.weight", DType.FLOAT32, Shape.of(2, 2), 1, 1, 1, 1)
        .withTensor("cls.predictions.transform.dense.weight", 1)
        .withTensor("cls.predictions.bias", 7, 7)
        .save(base.resolve("model.safetensors"));
    assertThat(merge(base, createRankOneFactors("bert.word_embeddings"), ""))
        .containsEntry("cls.predictions.decoder.weight", 1)
        .containsEntry("cls.predictions.decoder.bias", 7);
  }

  @Test
  void untiedEncoderDecoderGetsEachEmbedding() throws IOException {
    Path base =
        saveBase(TIED, "model.shared.weight", "model.encoder.q.weight", "model.decoder.q.weight");
    assertThat(merge(base, createRankOneFactors("model.decoder.embed_tokens"), ""))
        .containsEntry("model.decoder.embed_tokens.weight", 13)
        .containsEntry("model.encoder.embed_tokens.weight", 1)
        .containsEntry("lm_head.weight", 1);
  }

  @Test
  void modelWithoutHeadGetsNone() throws IOException {
    Path base = saveBase("{'architectures': ['BertModel']}", "word_embeddings.weight");
    assertThat(merge(base, createRankOneFactors("word_embeddings"), ""))
        .isEqualTo(Map.of("word_embeddings.weight", 13));
    assertThat(readOutputConfig()).doesNotContain("tie");
  }

  @Test
  void renamedHeadReplacesTheStoredOne() throws IOException {
    Path base =
        saveBase(UNTIED, "gpt_neox.embed_in.weight", "gpt_neox.q.weight", "embed_out.weight");
    SafetensorsBuilder weights = addSaved(createRankOneFactors("gpt_neox.q"), "lm_head.weight");
    assertThat(merge(base, weights, ", 'modules_to_save': ['lm_head']"))
        .isEqualTo(
            Map.of("gpt_neox.embed_in.weight", 1, "gpt_neox.q.weight", 13, "embed_out.weight", 5));
  }

  @ParameterizedTest
  @CsvSource({"model.projector", "projector"})
  void rejectsSavedModuleThatTheBaseMayStoreUnderAnotherName(String module) throws IOException {
    Path base = saveBase(UNTIED, "model.q.weight", "connector.weight");
    SafetensorsBuilder weights = addSaved(createRankOneFactors("model.q"), module + ".weight");
    assertThatThrownBy(() -> merge(base, weights, ", 'modules_to_save': ['projector']"))
        .hasMessageContaining("another name");
  }

  @Test
  void addsNewClassifier() throws IOException {
    SafetensorsBuilder weights = addSaved(createRankOneFactors("q"), "score.weight");
    assertThat(merge(saveBase(TIED, "q.weight"), weights, ", 'modules_to_save': ['score']"))
        .containsEntry("score.weight", 5);
  }

  @Test
  void rejectsTieWithSeveralCandidateEmbeddings() throws IOException {
    Path base = saveBase(TIED, "talker.embed_tokens.weight", "thinker.embed_tokens.weight");
    assertThatThrownBy(() -> merge(base, createRankOneFactors("talker.embed_tokens"), ""))
        .hasMessageContaining("cannot be identified");
  }
}
