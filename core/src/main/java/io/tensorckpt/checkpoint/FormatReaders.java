package io.tensorckpt.checkpoint;

import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.burn.BurnFormat;
import io.tensorckpt.format.dcp.DcpFormat;
import io.tensorckpt.format.gguf.GgufFormat;
import io.tensorckpt.format.hdf5.KerasFormat;
import io.tensorckpt.format.index.PendingWriteFormat;
import io.tensorckpt.format.index.ShardIndexFormat;
import io.tensorckpt.format.jax.FlaxFormat;
import io.tensorckpt.format.jax.OrbaxFormat;
import io.tensorckpt.format.numpy.NumpyFormat;
import io.tensorckpt.format.ollama.OllamaManifestFormat;
import io.tensorckpt.format.onnx.OnnxFormat;
import io.tensorckpt.format.paddle.PaddleFormat;
import io.tensorckpt.format.pytorch.PytorchFormat;
import io.tensorckpt.format.safetensors.SafetensorsFormat;
import io.tensorckpt.format.tensorflow.BundleFormat;
import io.tensorckpt.format.tflite.TfliteFormat;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import java.util.List;

/** The registry of format readers. */
public final class FormatReaders {
  /**
   * In detection order. Safetensors is first, because its length prefix can match any short
   * signature.
   */
  static final List<FormatReader> ALL =
      List.of(
          new SafetensorsFormat(),
          new PendingWriteFormat(),
          new ShardIndexFormat(),
          new OllamaManifestFormat(),
          new GgufFormat(),
          new BundleFormat(),
          new OrbaxFormat(),
          new KerasFormat(),
          new TfliteFormat(),
          new BurnFormat(),
          new DcpFormat(),
          new NumpyFormat(),
          new PaddleFormat(),
          new PytorchFormat(),
          new FlaxFormat(),
          new OnnxFormat());

  private FormatReaders() {}

  static boolean mayReferenceOtherFiles(StoredFile file) {
    return ALL.stream().anyMatch(format -> format.mayReferenceOtherFiles(file.name()));
  }

  static boolean hasModelExtension(StoredFile file) {
    return isModelFileName(file.name());
  }

  /** Returns whether the extension of {@code fileName} implies a model file. */
  public static boolean isModelFileName(String fileName) {
    String extension = PathUtils.getExtension(fileName);
    return ALL.stream().anyMatch(format -> format.extensions().contains(extension));
  }
}
