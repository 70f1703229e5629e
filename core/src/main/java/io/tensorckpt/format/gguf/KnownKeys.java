package io.tensorckpt.format.gguf;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** The GGUF keys that are known not to change the meaning of the stored weights. */
final class KnownKeys {
  /**
   * The namespaces of llama.cpp, then those in which publishers and converters record provenance.
   */
  private static final Pattern KNOWN_NAMESPACE =
      Pattern.compile(
          "(general|tokenizer|split|quantize|imatrix|adapter|clip|mmproj|model|diffusion|xielu|lilicorr"
              + "|training|unsloth|mradermacher|bartowski|ollama|lmstudio)\\.");

  /** The hyperparameters that Ollama's converter adds below the architecture's name. */
  private static final Pattern OLLAMA_HYPERPARAMETER =
      Pattern.compile("(?s)(vision|audio|mm)\\..+|rope\\.(global|local)\\.freq_base");

  /** The keys of weights that are stored with a Hadamard rotation folded in. */
  private static final String ROTATION_PREFIX = "prism.hadamard.";

  private static final Set<String> HYPERPARAMETERS = loadHyperparameters();

  private KnownKeys() {}

  static boolean isInKnownNamespace(String key) {
    return KNOWN_NAMESPACE.matcher(key).lookingAt();
  }

  /**
   * Returns those of {@code keys} that may change the meaning of the weights. Other programs than
   * llama.cpp use GGUF as a plain container with keys of their own, which are not reported.
   *
   * @param keys the keys that are set and are not in a known namespace
   */
  static List<String> findUnknownKeys(String architecture, Collection<String> keys) {
    String prefix = architecture + ".";
    boolean hasNameMapping = GgufNameMapper.supportsArchitecture(architecture);
    boolean isLlamaCppModel =
        hasNameMapping
            || keys.stream()
                .anyMatch(key -> key.startsWith(ROTATION_PREFIX) || isHyperparameter(key, prefix));
    if (!isLlamaCppModel) {
      return List.of();
    }
    // Each new architecture brings new hyperparameters, so only the mapped ones have a closed set.
    return keys.stream()
        .filter(key -> hasNameMapping ? !isHyperparameter(key, prefix) : !key.startsWith(prefix))
        .toList();
  }

  private static boolean isHyperparameter(String key, String architecturePrefix) {
    if (!key.startsWith(architecturePrefix)) {
      return false;
    }
    String name = key.substring(architecturePrefix.length());
    return HYPERPARAMETERS.contains(name) || OLLAMA_HYPERPARAMETER.matcher(name).matches();
  }

  private static Set<String> loadHyperparameters() {
    try (InputStream resource =
        Objects.requireNonNull(KnownKeys.class.getResourceAsStream("hyperparameters.txt"))) {
      return new String(resource.readAllBytes(), UTF_8)
          .lines()
          .filter(line -> !line.startsWith("#"))
          .collect(Collectors.toUnmodifiableSet());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
