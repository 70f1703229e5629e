package io.tensorckpt.engine;

import io.tensorckpt.write.FaultInjector;
import io.tensorckpt.write.FaultInjector.Operation;
import io.tensorckpt.write.SampleModels;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.util.List;

/**
 * Writes {@code fixtures/stored/interrupted-VERSION}, given as the argument: a merge in place that
 * was killed between its weights and its sidecars.
 */
final class InterruptedWriteFixture {
  private InterruptedWriteFixture() {}

  public static void main(String[] arguments) throws IOException {
    Path root = Path.of(arguments[0]).toAbsolutePath();
    Path model = SampleModels.saveBase(root.resolve("model"), 1);
    Path adapter = SampleModels.saveAdapter(root.resolve("adapter"));
    // The stamp covers modification times, which a checkout does not keep.
    for (String name : List.of("adapter_config.json", "adapter_model.safetensors")) {
      Files.setLastModifiedTime(adapter.resolve(name), FileTime.fromMillis(0));
    }
    FaultInjector injector = ConversionSafetyTest.crashBefore(Operation.PUBLISH, "/vocab.json");
    FaultInjector.runUntilCrash(
        () -> ConversionSafetyTest.convert(model, model, 1 << 20, injector, "adapter=" + adapter));
  }
}
