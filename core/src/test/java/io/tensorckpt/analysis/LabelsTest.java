package io.tensorckpt.analysis;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.audit.TensorLabels;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.format.tokenizer.TokenizerFile;
import io.tensorckpt.format.tokenizer.Vocabulary;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.report.Report;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.view.ViewRow;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class LabelsTest {
  private static final Path FIXTURES = TestCheckpoints.FIXTURES.resolve("analysis");
  private static final String EMBEDDING = "model.embed_tokens.weight";
  private static final int TOKEN_COUNT = 200;
  private static final int WIDTH = 32;

  @TempDir Path directory;

  @ParameterizedTest
  @CsvSource({
    "model.layers.3.mlp.experts.12.w1.weight, 3, 12, model.layers.*.mlp.experts.*.w1.weight",
    "encoder.block.2.layer.1.wi.weight, 2, , encoder.block.*.layer.1.wi.weight",
    "stages.1.blocks.4.conv.weight, 4, , stages.1.blocks.*.conv.weight",
    "params/layers_7/mlp/expert_2/kernel, 7, 2, params/layers_*/mlp/expert_*/kernel",
    "features.8.weight, 8, , features.*.weight",
    "experts.5.net.0.weight, , 5, experts.*.net.0.weight",
    "optimizer.state.5.exp_avg, , , optimizer.state.5.exp_avg",
    "fc1.weight, , , fc1.weight"
  })
  void labelsComeFromTheName(String name, Integer layer, Integer expert, String module) {
    assertThat(TensorLabels.of(name)).isEqualTo(new TensorLabels(layer, expert, module));
  }

  @Test
  void readsEachKindOfTokenizer() throws IOException {
    for (String line : Files.readAllLines(FIXTURES.resolve("tokens.tsv"))) {
      String[] cells = line.split("\t", -1);
      TokenizerFile tokenizer = findTokenizer(FIXTURES.resolve(cells[0]));
      assertThat(
              tokenizer.readVocabulary(TestCheckpoints.ACCESS).findText(Long.parseLong(cells[1])))
          .as(line)
          .isEqualTo(cells[2]);
    }
  }

  @Test
  void damagedTokenizerIsParsedOrRejectedByName() throws IOException {
    Random random = new Random(1);
    for (String kind : List.of("bpe", "unigram", "gpt2", "bert", "sentencepiece", "gguf")) {
      String name = findTokenizer(FIXTURES.resolve(kind)).file().name();
      byte[] content = Files.readAllBytes(FIXTURES.resolve(kind).resolve(name));
      Path file = Files.createDirectory(directory.resolve(kind)).resolve(name);
      for (int trial = 0; trial < 100; trial++) {
        byte[] damaged =
            Arrays.copyOf(
                content, trial % 2 == 0 ? content.length : 1 + random.nextInt(content.length));
        damaged[random.nextInt(damaged.length)] ^=
            (byte) (trial % 2 == 0 ? 1 << random.nextInt(8) : 0);
        Files.write(file, damaged);
        try {
          Vocabulary vocabulary =
              findTokenizer(file.getParent()).readVocabulary(TestCheckpoints.ACCESS);
          IntStream.range(0, vocabulary.getSize()).forEach(vocabulary::findText);
        } catch (FileReadException e) {
          assertThat(e).hasMessageContaining(name).hasMessageNotContaining("internal error");
        }
      }
    }
  }

  @Test
  void rowsOfAResizedEmbeddingHaveTheirTokens() throws IOException {
    TestMatrix embedding = TestMatrix.generate(1, TOKEN_COUNT, WIDTH);
    TestMatrix other = TestMatrix.generate(2, TOKEN_COUNT, WIDTH);
    Path base =
        saveModel(
            "base",
            Map.of(
                EMBEDDING,
                TestMatrix.generate(1, TOKEN_COUNT - 1, WIDTH),
                "layers.0.up.weight",
                other));
    Path tuned =
        saveModel(
            "tuned",
            Map.of(
                EMBEDDING,
                embedding.mapIndices(i -> i / WIDTH == 5 ? 1 : embedding.values()[i]),
                "layers.0.up.weight",
                other.mapIndices(i -> i == 0 ? 1 : other.values()[i])));

    List<ViewRow> rows =
        Rows.of(tuned, "view=diff", "base=" + base, "axis=0").stream()
            .filter(row -> !row.getString("status").equals("equal"))
            .toList();

    assertThat(Rows.formatRows(rows, "index", "status", "token"))
        .containsExactlyInAnyOrder("5 changed t5", "199 added t199", "0 changed null");
  }

  @Test
  void findingsNameUntrainedAndZeroTokens() throws IOException {
    TestMatrix trained = TestMatrix.generate(1, TOKEN_COUNT, WIDTH);
    Set<Integer> untrained = Set.of(20, 21, 77, 100, 101, 102, 103, 104, 105, 106, 107, 150);
    TestMatrix embedding =
        trained.mapIndices(i ->
            i / WIDTH == 3
                ? 0
                : untrained.contains(i / WIDTH)
                    ? 0.004 + trained.values()[i] / 50
                    : trained.values()[i]);

    Report report = Rows.audit(saveModel("untrained", Map.of(EMBEDDING, embedding)));

    assertThat(report.findings())
        .extracting(Finding::detail)
        .containsExactlyInAnyOrder(
            "1 row of zeros, or nearly: 3 (token \"t3\")",
            "12 tokens with nearly the same row, as if never seen in training: 20 \"t20\", 21 \"t21\", 77 \"t77\", 100 \"t100\" to 107 \"t107\", 150 \"t150\"");
    assertThat(Rows.audit(saveModel("trained", Map.of(EMBEDDING, trained))).findings()).isEmpty();
  }

  private Path saveModel(String name, Map<String, TestMatrix> matrices) throws IOException {
    Path model = TestMatrix.saveModel(directory.resolve(name), DType.FLOAT32, matrices);
    Files.write(
        model.resolve("vocab.txt"),
        IntStream.range(0, TOKEN_COUNT).mapToObj(id -> "t" + id).toList());
    return model;
  }

  private static TokenizerFile findTokenizer(Path model) throws IOException {
    String weights =
        model.resolve(model.endsWith("gguf") ? "model.gguf" : "model.safetensors").toString();
    StoredFile file = new StoredFile(TestCheckpoints.ACCESS.qualify(weights), 0, 0, "", null);
    return TokenizerFile.find(file, TestCheckpoints.ACCESS).orElseThrow();
  }
}
