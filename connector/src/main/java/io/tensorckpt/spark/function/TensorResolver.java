package io.tensorckpt.spark.function;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.CheckpointFinder;
import io.tensorckpt.scan.MicroBatchFiles;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.spark.exec.SparkExecutor;
import io.tensorckpt.spark.scan.StoredTensor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.transform.Transform;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.SparkSession;

/** Finds the tensors of one query's {@code tensor_load} calls. It lists each path once. */
public final class TensorResolver {
  private record Model(
      Map<String, TensorDescriptor> tensors, SparkExecutor.TaskScopeFactory scopes) {}

  private final Map<String, Model> modelsByPath = new HashMap<>();
  private final Map<List<String>, StoredTensor> resolved = new HashMap<>();

  /** Runs on the driver. A quantized weight is decoded, as by the option {@code dequantize}. */
  public synchronized StoredTensor resolve(String path, String name) {
    return resolved.computeIfAbsent(
        List.of(path, name),
        key -> {
          Model model = modelsByPath.computeIfAbsent(path, TensorResolver::loadHeaders);
          TensorDescriptor tensor = model.tensors.get(name);
          if (tensor == null) {
            throw InvalidDataException.invalidArgument(
                "tensor_load: %s has no tensor named '%s'", path, name);
          }
          try {
            tensor.requireDecoded();
          } catch (InvalidDataException e) {
            throw tensor.wrapReadFailure(e);
          }
          return new StoredTensor(tensor, model.scopes);
        });
  }

  private static Model loadHeaders(String path) {
    SparkSession session = SparkSession.active();
    SparkExecutor executor = new SparkExecutor(session, Map.of());
    ReadOptions options =
        ReadOptions.parse(
            List.of(path), Map.of("dequantize", "true"), SparkExecutor.getSessionDefaults(session));
    CheckpointFinder finder = new CheckpointFinder(executor, options, MicroBatchFiles.ALL);
    Checkpoint checkpoint =
        Transform.Context.selectPreferred(path, finder.findAll(options.loaded()).checkpoints());
    Map<String, TensorDescriptor> tensors = new HashMap<>();
    checkpoint.untransformedTensors().forEach(tensor -> tensors.put(tensor.name(), tensor));
    checkpoint.tensors().forEach(tensor -> tensors.put(tensor.name(), tensor));
    return new Model(tensors, executor.getScopeFactory());
  }
}
