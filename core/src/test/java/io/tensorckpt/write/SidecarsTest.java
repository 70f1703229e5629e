package io.tensorckpt.write;

import static io.tensorckpt.write.WriteOptions.Format.SAFETENSORS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.option.Options;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.Rows;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.commons.io.FileUtils;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class SidecarsTest {
  private static final Map<String, Tensor> WEIGHTS =
      Map.of("w", WriteRunner.createRandomTensor(DType.FLOAT32, 6));

  @TempDir Path root;
  private Path model;
  private Path out;

  @BeforeEach
  void saveModel() throws IOException {
    model = root.resolve("model");
    out = root.resolve("out");
    WriteRunner.to(model, SAFETENSORS).write(WEIGHTS);
  }

  @Test
  void rankFilesUseConfigOfParentDirectory() throws IOException {
    Path step = root.resolve("checkpoint-1");
    FileUtils.copyDirectory(
        new java.io.File("../fixtures/ranks/zero3"), step.resolve("global_step1").toFile());
    Files.writeString(step.resolve("config.json"), "{}");
    Rows.convert(step, out);
    assertThat(WriteRunner.listFiles(out))
        .containsExactlyInAnyOrder("config.json", "model.safetensors");
  }

  @Test
  void copiesSidecarsAndUpdatesConfigDtype() throws IOException {
    WriteRunner.to(model.resolve("step-1"), SAFETENSORS).write(WEIGHTS);
    Files.createDirectory(model.resolve("pooling"));
    for (String name :
        List.of("config.json", "pooling/config.json", "step-1/config.json", "model.nemo")) {
      Files.writeString(model.resolve(name), "{\"dtype\": \"float32\"}");
    }
    createCopyingWriter(false).write(WEIGHTS);
    assertThat(out.resolve("config.json")).hasSameBinaryContentAs(model.resolve("config.json"));
    Files.writeString(out.resolve(".config.json.crc"), "the checksum of the old content");
    createCopyingWriter(false)
        .write(Map.of("w", WriteRunner.createRandomTensor(DType.BFLOAT16, 2)));
    assertThat(out.resolve("config.json")).hasContent("{\"dtype\": \"bfloat16\"}");
    assertThat(WriteRunner.listFiles(out).stream().filter(name -> !name.startsWith("model")))
        .containsExactlyInAnyOrder("config.json", "pooling/config.json");
  }

  @Test
  void weightsAloneDeactivateAnOldAdapterUnlessConvertedInPlace() throws IOException {
    SampleModels.saveAdapter(model);
    Files.move(model, out);
    WriteOptions inPlace = new Options(Map.of("path", out.toString())).toWriteOptions();
    Rows.ENGINE.convert(
        out + "/model.safetensors", Map.of(), inPlace, new Conversion.Mode(true, false, false));
    assertThat(out.resolve("adapter_config.json")).exists();
    WriteRunner.to(out, SAFETENSORS).write(WEIGHTS);
    assertThat(WriteRunner.listFiles(out))
        .contains("adapter_model.safetensors", "original_adapter_config.json", "vocab.json")
        .doesNotContain("adapter_config.json");
  }

  @Test
  void dequantizationRenamesQuantizationConfig() throws IOException {
    Tensor floats = WriteRunner.createRandomTensor(DType.FLOAT32, 1);
    Map<String, Tensor> quantized =
        Map.of("weight", WriteRunner.createRandomTensor(DType.INT8, 1), "weight_scale_inv", floats);
    WriteRunner.to(model, SAFETENSORS).write(quantized);
    Files.writeString(
        model.resolve("config.json"),
        "{\"é\": 1, \"quantization_config\": {\"dtype\": \"float16\"}}");
    Files.writeString(model.resolve("hf_quant_config.json"), "{}");
    createCopyingWriter(false).write(quantized);
    assertThat(out.resolve("config.json")).hasSameBinaryContentAs(model.resolve("config.json"));
    createCopyingWriter(false).write(Map.of("weight", floats));
    assertThat(out.resolve("config.json"))
        .hasContent("{\"é\": 1, \"original_quantization_config\": {\"dtype\": \"float16\"}}");
    assertThat(WriteRunner.listFiles(out))
        .contains("original_hf_quant_config.json")
        .doesNotContain("hf_quant_config.json");
  }

  @Test
  void theConfigGetsTheMainDtypeAndKeepsItsByteOrderMark() throws IOException {
    String config =
        "\ufeff{\r\n \"text_config\" : {\"torch_dtype\":\"float32\"}, \"x\": \"float32\"}";
    Files.writeString(model.resolve("config.json"), config);
    createCopyingWriter(false)
        .write(
            Map.of(
                "w",
                WriteRunner.createRandomTensor(DType.BFLOAT16, 9),
                "norm",
                WriteRunner.createRandomTensor(DType.FLOAT32, 2)));
    assertThat(Files.readString(out.resolve("config.json")))
        .isEqualTo(config.replaceFirst("float32", "bfloat16"));
  }

  @Test
  void followsOutsideLinksOnlyToHubBlobsOrWithCopyLinks() throws IOException {
    Path blob = Files.createDirectory(root.resolve("blobs")).resolve("0a1b");
    Files.createSymbolicLink(model.resolve("config.json"), Files.writeString(blob, "{}"));
    createCopyingWriter(false).write(WEIGHTS);
    assertThat(out.resolve("config.json")).hasContent("{}");

    Path sharedBlob = Files.createDirectory(root.resolve("blobs/ab")).resolve("ab".repeat(32));
    Path repositoryBlob =
        Files.createSymbolicLink(root.resolve("blobs/0c"), Files.writeString(sharedBlob, "shared"));
    Files.createSymbolicLink(model.resolve("tokenizer.json"), repositoryBlob);
    createCopyingWriter(false).write(WEIGHTS);
    assertThat(out.resolve("tokenizer.json")).hasContent("shared");

    Path key = Files.writeString(root.resolve("blobs/key"), "private");
    Files.createSymbolicLink(model.resolve("vocab.txt"), key);
    assertThatThrownBy(() -> createCopyingWriter(false).write(WEIGHTS))
        .hasMessageContainingAll("vocab.txt", "copyLinks");
    assertThat(out.resolve("vocab.txt")).doesNotExist();
    createCopyingWriter(true).write(WEIGHTS);
    assertThat(out.resolve("vocab.txt")).hasContent("private");
  }

  private WriteRunner createCopyingWriter(boolean links) {
    return new WriteRunner(
        new WriteOptions(out.toString(), SAFETENSORS, 1, null, model.toString(), links));
  }
}
