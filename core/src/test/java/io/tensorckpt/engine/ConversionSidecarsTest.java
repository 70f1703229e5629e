package io.tensorckpt.engine;

import static io.tensorckpt.engine.ConversionSafetyTest.convert;
import static io.tensorckpt.write.SampleModels.readSidecars;
import static io.tensorckpt.write.SampleModels.saveAdapter;
import static io.tensorckpt.write.SampleModels.saveBase;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** An output has an {@code adapter_config.json} only if the adapter belongs to the new model. */
class ConversionSidecarsTest {
  private static final String CONFIG = "adapter_config.json";
  private static final String WEIGHTS = "adapter_model.safetensors";

  @TempDir Path root;

  @Test
  void overwriteRenamesConfigOfOldAdapter() throws IOException {
    Path output = saveAdapter(root.resolve("out"));
    String oldConfig = Files.readString(output.resolve(CONFIG));
    Path source = saveBase(root.resolve("in"), 1);
    Files.writeString(source.resolve("original_" + CONFIG), "{}");
    assertThat(convert(source, output).removed()).anyMatch(path -> path.endsWith("/" + CONFIG));
    assertThat(readSidecars(output))
        .doesNotContainKey(CONFIG)
        .containsEntry("original_" + CONFIG, oldConfig);
    assertThat(output.resolve(WEIGHTS)).exists();
  }

  @Test
  void adapterBesideItsBaseIsKeptInPlaceAndInCopyOfDirectory() throws IOException {
    Path model = saveAdapter(saveBase(root.resolve("model"), 1));
    Path copy = root.resolve("copy");
    convert(model.resolve("model.safetensors"), model, "cast=float16");
    convert(model, copy);
    convert(model, copy);
    for (Path directory : new Path[] {model, copy}) {
      assertThat(directory.resolve(CONFIG)).exists();
      assertThat(directory.resolve(WEIGHTS)).exists();
    }
  }

  @Test
  void copyOfBaseAloneOmitsAdapterConfig() throws IOException {
    Path model = saveAdapter(saveBase(root.resolve("model"), 1));
    convert(model.resolve("model.safetensors"), root.resolve("out"));
    assertThat(readSidecars(root.resolve("out")))
        .containsKey("config.json")
        .doesNotContainKey(CONFIG);
  }
}
