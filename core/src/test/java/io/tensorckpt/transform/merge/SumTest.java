package io.tensorckpt.transform.merge;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.checkpoint.CheckpointDiscovery;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.transform.InputPaths;
import io.tensorckpt.transform.Transform;
import io.tensorckpt.transform.Transforms;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SumTest {
  @TempDir Path directory;

  private Path saveModel(String name, double value, double id, double steps) throws IOException {
    return new SafetensorsBuilder()
        .withTensor("w", DType.BFLOAT16, Shape.of(2), value, -3e38)
        .withTensor("position_ids", DType.INT64, Shape.of(2), 1025, id)
        .withTensor("bn.num_batches_tracked", DType.INT64, Shape.of(), steps)
        .save(directory.resolve(name + "/model.safetensors"))
        .getParent();
  }

  @Test
  void averagesFloatsAndKeepsFirstIntegers() throws IOException {
    Path first = saveModel("a", 1, 7, 10);
    Path second = saveModel("b", 2, 7, 20);
    SafetensorsBuilder.ofNames("state.0.exp_avg").save(second.resolve("optimizer.pt"));
    String plus = "plus=" + second + "\n" + saveModel("c", 6, 7, 30);
    Rows.convert(first, directory.resolve("out"), plus);
    Map<String, Tensor> mean = TestCheckpoints.loadTensors(directory.resolve("out"));
    assertThat(mean.get("w").dtype()).isEqualTo(DType.BFLOAT16);
    assertThat(TestCheckpoints.decodeValues(mean.get("w")))
        .containsExactly(
            3, TestCheckpoints.decodeValues(TestCheckpoints.loadTensors(first).get("w"))[1]);
    assertThat(TestCheckpoints.decodeValues(mean.get("position_ids"))).containsExactly(1025, 7);
    assertThat(TestCheckpoints.decodeValues(mean.get("bn.num_batches_tracked")))
        .containsExactly(10);
    assertThat(
            Rows.formatRows(
                Rows.of(first, plus, "weights=1,-0.5,0.5", "view=stats"), "dtype", "max"))
        .startsWith("float32 3.0");
  }

  @Test
  void unpairedTensorFailsTheWrite() throws IOException {
    Path first = saveModel("a", 1, 7, 10);
    Map.of(
            saveModel("b", 1, 8, 10), "position_ids",
            SafetensorsBuilder.ofNames("w").save(directory.resolve("less.safetensors")),
                "no partner in",
            SafetensorsBuilder.ofNames("head").save(directory.resolve("other.safetensors")), "head")
        .forEach((other, expectedMessage) ->
            assertThatThrownBy(() -> Rows.convert(first, directory.resolve("out"), "plus=" + other))
                .hasMessageContaining(expectedMessage));
    assertThat(directory.resolve("out/model.safetensors")).doesNotExist();
    assertThatThrownBy(
            () -> Rows.of(first, "plus=" + directory.resolve("absent"), "ignoreCorruptFiles=true"))
        .hasMessageContaining("absent");
    assertThatThrownBy(() -> Rows.of(first, "plus=" + first, "weights=1"))
        .hasMessageContaining("needs 2 numbers");
  }

  private Path saveValue(String file, double value) throws IOException {
    return new SafetensorsBuilder()
        .withTensor("w", value)
        .save(directory.resolve(file + ".safetensors"));
  }

  /** Returns, for each checkpoint under {@code input}, its mean or the message of its failure. */
  private List<String> computeMeans(String input, String partner) {
    Path path = directory.resolve(input);
    Sum sum =
        new Sum(
            new InputPaths(List.of(path.toString())),
            List.of(directory.resolve(partner).toString()),
            new double[0],
            false);
    return TestCheckpoints.discover(path).checkpoints().stream()
        .map(checkpoint ->
            new Transforms(List.of(sum))
                .apply(
                    new Transform.Context(
                        checkpoint,
                        new ConfigFiles(TestCheckpoints.ACCESS, Set.of()),
                        other ->
                            CheckpointDiscovery.discover(List.of(other), TestCheckpoints.ACCESS)
                                .checkpoints())))
        .map(result ->
            result.failure() != null
                ? result
                    .failure()
                    .getMessage()
                    .replaceFirst("(?s).*(no counterpart|applies to nothing).*", "$1")
                : Double.toString(
                    TestCheckpoints.decodeValues(
                        TestCheckpoints.loadTensor(result.tensors().get(0)))[0]))
        .toList();
  }

  @ParameterizedTest
  @ValueSource(strings = {"ema/model", "ema"})
  void pairsByRelativePathOrFails(String sibling) throws IOException {
    saveValue("a/model", 1);
    saveValue("a/" + sibling, 10);
    saveValue("b/model", 3);
    assertThat(computeMeans("a", "b")).containsExactlyInAnyOrder("2.0", "no counterpart");
    assertThat(computeMeans("a/" + sibling + ".safetensors", "b")).containsExactly("6.5");
    saveValue("b/" + sibling, 30);
    assertThat(computeMeans("a", "b")).containsExactlyInAnyOrder("2.0", "20.0");
  }

  @Test
  void pairsSinglePartnerWithEveryStep() throws IOException {
    saveValue("run/step-1/model", 1);
    saveValue("run/step-2/model", 3);
    saveValue("base/model", 5);
    assertThat(computeMeans("run", "base")).containsExactly("3.0", "4.0");
  }

  @Test
  void excludesTrainingState() throws IOException {
    String moment = "optimizer.state.0.exp_avg";
    Path first =
        new SafetensorsBuilder()
            .withTensor("w", 1)
            .withTensor(moment, 7)
            .save(directory.resolve("a/model.safetensors"));
    Path second =
        new SafetensorsBuilder()
            .withTensor("w", 3)
            .withTensor(moment, 9)
            .save(directory.resolve("b/model.safetensors"));
    assertThat(Rows.formatRows(Rows.of(first, "plus=" + second, "view=stats"), "max"))
        .containsExactlyInAnyOrder("2.0", "7.0");
    new SafetensorsBuilder()
        .withTensor("state.0.exp_avg", 1, 2)
        .save(directory.resolve("a/optimizer.safetensors"));
    assertThat(computeMeans("a/optimizer.safetensors", "b")).containsExactly("applies to nothing");
  }

  @Test
  void float64IsSummedInFloat64() throws IOException {
    double[] first = new Random(1).doubles(5000, 0, 1e-60).toArray();
    double[] second = new Random(2).doubles(5000, 0, 1e-60).toArray();
    Path firstFile =
        new SafetensorsBuilder()
            .withTensor("w", DType.FLOAT64, Shape.of(5000), first)
            .save(directory.resolve("a.safetensors"));
    Path secondFile =
        new SafetensorsBuilder()
            .withTensor("w", DType.FLOAT64, Shape.of(5000), second)
            .save(directory.resolve("b.safetensors"));
    Rows.convert(firstFile, directory.resolve("out"), "plus=" + secondFile);
    assertThat(
            TestCheckpoints.decodeValues(
                TestCheckpoints.loadTensors(directory.resolve("out")).get("w")))
        .containsExactly(
            IntStream.range(0, 5000).mapToDouble(i -> (first[i] + second[i]) / 2).toArray());
  }

  @Test
  void pairsTiedNamesThatOnlyOneFileLists() throws IOException {
    Path model = AdapterFiles.saveBase(directory.resolve("a"), "wte.weight");
    TensorDescriptor embedding =
        CheckpointDiscovery.discover(List.of(model.toString()), TestCheckpoints.ACCESS)
            .checkpoints()
            .get(0)
            .tensors()
            .get(0);
    List<TensorDescriptor> bothNames = List.of(embedding, embedding.withName("lm_head.weight"));
    assertThat(SharedTensors.alignNames(List.of(embedding), bothNames)).isEqualTo(bothNames);
    assertThat(SharedTensors.alignNames(bothNames, List.of(embedding))).containsExactly(embedding);
  }

  @Test
  void untiedPartnerUntiesTheSum() throws IOException {
    Path tied = AdapterFiles.saveBase(directory.resolve("a"), "wte.weight", "lm_head.weight");
    Path untied = AdapterFiles.saveBase(directory.resolve("b"), "wte.weight", "lm_head.weight");
    AdapterFiles.writeJson(tied.resolve("config.json"), "{'tie_word_embeddings': true}");
    AdapterFiles.writeJson(untied.resolve("config.json"), "{'tie_word_embeddings': false}");
    Rows.convert(tied, directory.resolve("out"), "plus=" + untied);
    assertThat(directory.resolve("out/config.json"))
        .hasSameTextualContentAs(untied.resolve("config.json"));
  }
}
