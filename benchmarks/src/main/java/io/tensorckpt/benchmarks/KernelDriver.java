package io.tensorckpt.benchmarks;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.CheckpointDiscovery;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.ConvAttributes;
import io.tensorckpt.kernel.Kernels;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.Tensor;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Collectors;
import org.apache.hadoop.conf.Configuration;

/**
 * Runs kernels on request, so that a script can take turns between them and a peer. A request is a
 * line of tab-separated fields: {@code run} or {@code check}, a checkpoint's path, and calls such
 * as {@code conv x w strides=2,2}. The reply is a JSON array: empty after {@code run}, and after
 * {@code check} each call's singular values, or the norms of the rows of its result.
 */
public final class KernelDriver {
  private final Map<String, Tensor> tensors = new HashMap<>();
  private String loadedPath = "";

  private KernelDriver() {}

  public static void main(String[] arguments) throws IOException {
    KernelDriver driver = new KernelDriver();
    BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = requests.readLine(); line != null; line = requests.readLine()) {
      System.out.println(driver.handleRequest(List.of(line.split("\t", -1))));
    }
  }

  private List<String> handleRequest(List<String> request) throws IOException {
    loadCheckpoint(request.get(1));
    List<String> results = new ArrayList<>();
    for (String call : request.subList(2, request.size())) {
      Object result = runKernel(List.of(call.split(" ", -1)));
      if (request.get(0).equals("check")) {
        results.add(
            Arrays.toString(
                result instanceof Tensor tensor ? Kernels.norms(tensor, -2) : (double[]) result));
      }
    }
    return results;
  }

  private Object runKernel(List<String> tokens) {
    Tensor first = getTensor(tokens.get(1));
    return switch (tokens.get(0)) {
      case "matmul" -> Kernels.matmul(first, getTensor(tokens.get(2)));
      case "im2col" -> Kernels.im2col(first, parseAttributes(tokens));
      case "conv" -> Kernels.conv(first, getTensor(tokens.get(2)), null, parseAttributes(tokens));
      case "singular_values" -> Kernels.singularValues(first, Integer.parseInt(tokens.get(2)));
      default -> throw new IllegalArgumentException("no such kernel: " + tokens.get(0));
    };
  }

  private Tensor getTensor(String name) {
    return Objects.requireNonNull(tensors.get(name), name);
  }

  private static ConvAttributes parseAttributes(List<String> tokens) {
    return ConvAttributes.parse(
        tokens.stream()
            .map(token -> token.split("=", 2))
            .filter(pair -> pair.length == 2)
            .collect(Collectors.toMap(pair -> pair[0], pair -> pair[1])));
  }

  private void loadCheckpoint(String path) throws IOException {
    if (path.equals(loadedPath)) {
      return;
    }
    tensors.clear();
    FileAccess access = new FileAccess(new Configuration());
    try (ReadSession session = new ReadSession(access)) {
      for (Checkpoint checkpoint :
          CheckpointDiscovery.discover(List.of(path), access).checkpoints()) {
        for (TensorDescriptor info : checkpoint.tensors()) {
          int length = Math.toIntExact(info.data().length());
          byte[] data = info.data().read(session, 0, length).array();
          tensors.put(info.name(), new Tensor(info.dtype(), info.shape(), data));
        }
      }
    }
    loadedPath = path;
  }
}
