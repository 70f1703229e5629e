package io.tensorckpt.format.onnx;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.testing.TestMetadata;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class WeightNameResolverTest {
  @Test
  void restoresStateDictOfTorchExport() {
    Path directory = TestCheckpoints.FIXTURES.resolve("onnx/export");
    Map<String, Tensor> original =
        TestCheckpoints.loadTensors(directory.resolve("original.safetensors"));
    assertThat(TestCheckpoints.loadTensors(directory.resolve("model.onnx")))
        .doesNotContainKey("head.weight");
    assertThat(TestMetadata.loadWithHubNames(directory.resolve("model.onnx")))
        .usingRecursiveComparison()
        .isEqualTo(original);
  }

  @Test
  void recoversNameFromBias(@TempDir Path directory) throws IOException {
    ProtoBuilder graph =
        newGraphWithMatrices("17")
            .addMessage(1, ProtoBuilder.newNode("MatMul", "MatMul_0", "y", "x", "17"))
            .addMessage(1, ProtoBuilder.newNode("Add", "Add_1", "z", "fc.bias", "y"));
    assertThat(restoreNames(graph, directory)).containsExactly("fc.weight");
  }

  @Test
  void recoversNameFromDynamoScopes(@TempDir Path directory) throws IOException {
    ProtoBuilder node =
        ProtoBuilder.newNode("MatMul", "node_linear", "y", "x", "val_3")
            .addProperty(9, "pkg.torch.onnx.name_scopes", "['', 'mlp', 'mlp.up', 'linear']");
    assertThat(restoreNames(newGraphWithMatrices("val_3").addMessage(1, node), directory))
        .containsExactly("mlp.up.weight");
  }

  @Test
  void renamesScaleAndZeroPointWithWeight(@TempDir Path directory) throws IOException {
    String stem = "onnx::MatMul_5";
    ProtoBuilder graph =
        newGraphWithMatrices(stem + "_quantized", stem + "_scale", stem + "_zero_point")
            .addMessage(1, ProtoBuilder.newNode("DequantizeLinear", "", "w", stem + "_quantized"))
            .addMessage(1, ProtoBuilder.newNode("MatMul", "/fc/MatMul", "y", "x", "w"));
    assertThat(restoreNames(graph, directory))
        .containsExactly("fc.weight", "fc.weight.q_scale", "fc.weight.q_zero_point");
  }

  @ParameterizedTest
  @CsvSource({
    "fc.weight_quantized, /fc/Gemm_MatMul_quant, /act/Tanh_output_0, '[3, 2]', false",
    "fc.weight_Transposed_quantized, node_Gemm_1_MatMul_quant, x, '[3, 2]', false",
    "fc.weight_quantized, /fc/Gemm_MatMul_quant, /fc/Reshape_output_0, '[2, 3]', false",
    "fc.weight_quantized, node_Gemm_1_MatMul_quant, x, '[2, 3]', true"
  })
  void restoresTransposedGemmWeight(
      String stored,
      String node,
      String input,
      String shape,
      boolean isUndecoded,
      @TempDir Path directory)
      throws IOException {
    ProtoBuilder graph =
        newGraphWithMatrices(stored)
            .addMessage(1, ProtoBuilder.newNode("MatMulInteger", node, "y", input, stored));
    TensorDescriptor weight = restoreTensors(graph, directory).get(0);
    assertThat(weight.name() + " " + weight.shape()).isEqualTo("fc.weight " + shape);
    assertThat(weight.undecoded() != null).isEqualTo(isUndecoded);
  }

  @ParameterizedTest
  @CsvSource({"0, '[2, 1]'", "1, '[1, 2]'", "-1, '[1, 2]'"})
  void reshapesScalesToDeclaredAxis(long axis, String shape, @TempDir Path directory)
      throws IOException {
    ProtoBuilder graph =
        new ProtoBuilder()
            .addMessage(
                5,
                ProtoBuilder.newTensor("fc.weight_quantized", 3, 2)
                    .addVarint(1, 2)
                    .addBytes(9, new byte[4]))
            .addMessage(5, ProtoBuilder.newTensor("fc.weight_scale", 1, 2).addBytes(9, new byte[8]))
            .addMessage(
                1,
                ProtoBuilder.newNode(
                        "DequantizeLinear", "", "w", "fc.weight_quantized", "fc.weight_scale")
                    .addMessage(
                        5,
                        new ProtoBuilder()
                            .addBytes(1, "axis".getBytes(StandardCharsets.UTF_8))
                            .addVarint(3, axis)));
    assertThat(restoreTensors(graph, directory).get(1).shape()).hasToString(shape);
  }

  private static List<TensorDescriptor> restoreTensors(ProtoBuilder graph, Path directory)
      throws IOException {
    Checkpoint model =
        TestCheckpoints.discover(graph.saveModel(directory.resolve("model.onnx")))
            .checkpoints()
            .get(0);
    return model.hubNames().restore(model.tensors());
  }

  @Test
  void keepsStoredNameIfAmbiguousOrInUse(@TempDir Path directory) throws IOException {
    ProtoBuilder graph =
        newGraphWithMatrices("1", "2", "3", "head.weight")
            .addMessage(1, ProtoBuilder.newNode("MatMul", "/attention/MatMul", "a", "x", "1"))
            .addMessage(1, ProtoBuilder.newNode("MatMul", "/attention/MatMul_1", "b", "a", "2"))
            .addMessage(1, ProtoBuilder.newNode("MatMul", "/head/MatMul", "c", "b", "3"));
    assertThat(restoreNames(graph, directory)).containsExactly("1", "2", "3", "head.weight");
  }

  private static ProtoBuilder newGraphWithMatrices(String... names) throws IOException {
    ProtoBuilder graph = new ProtoBuilder();
    for (String name : names) {
      graph.addMessage(
          5, ProtoBuilder.newTensor(name, 2, 2).addVarint(1, 3).addBytes(9, new byte[6]));
    }
    return graph;
  }

  private static Set<String> restoreNames(ProtoBuilder graph, Path directory) throws IOException {
    return TestMetadata.loadWithHubNames(graph.saveModel(directory.resolve("model.onnx"))).keySet();
  }
}
