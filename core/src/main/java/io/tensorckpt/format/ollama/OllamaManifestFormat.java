package io.tensorckpt.format.ollama;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.Json;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Pattern;

/** A manifest in Ollama's store, which names the blobs of one model by their digests. */
public final class OllamaManifestFormat extends FormatReader {
  private static final Pattern PATH = Pattern.compile("(?s).*/manifests(-v2)?(/[^/]+){4}");

  /**
   * The levels from a manifest's directory, {@code manifests/HOST/NAMESPACE/MODEL}, to the store.
   */
  private static final int STORE_DEPTH = 4;

  private static final Pattern CONTENT =
      Pattern.compile(
          Json.OBJECT_START_REGEX + "\"(schemaVersion|mediaType|config|layers|manifests)\"");
  private static final Pattern DIGEST = Pattern.compile("sha256:\\p{XDigit}{64}");
  private static final Pattern WEIGHTS_TYPE =
      Pattern.compile("application/vnd\\.ollama\\.image\\.(model|projector|adapter|draft|tensor)");

  public OllamaManifestFormat() {
    super("ollama");
  }

  /** Returns whether the directory may hold manifests, which refer to the blobs beside it. */
  public static boolean isManifestDirectory(String path) {
    return path.endsWith("/manifests") || path.endsWith("/manifests-v2");
  }

  @Override
  public boolean matchesSignature(HeaderContext context) throws IOException {
    if (!PATH.matcher(context.file().path()).matches() || context.file().name().endsWith(".json")) {
      return false;
    }
    String head = context.readHeadText();
    return CONTENT.matcher(head).lookingAt() || HeaderContext.endsInsideSignature(CONTENT, head);
  }

  @Override
  public FileMetadata readHeader(HeaderContext context) throws IOException {
    JsonValue manifest = selectManifest(context, parseFile(context, context.file()));
    List<JsonValue> layers = new ArrayList<>(manifest.get("layers").items());
    context.limits().checkTensorCount(layers.size());
    if (layers.stream().noneMatch(OllamaManifestFormat::holdsWeights)) {
      context.output().markSkipped("the manifest has no layer with weights");
      return context.output().build();
    } else if (!manifest.get("config").isMissing()) {
      layers.add(manifest.get("config"));
    }
    String missingPath = null;
    Set<String> addedPaths = new HashSet<>();
    for (JsonValue layer : layers) {
      Optional<StoredFile> blob = findBlob(context, layer);
      if (blob.isEmpty()) {
        missingPath = context.siblings().resolveInAncestor(STORE_DEPTH, getBlobName(layer));
      } else if (holdsWeights(layer) && addedPaths.add(blob.get().path())) {
        context.output().addPart(blob.get(), null);
      } else {
        context.output().addReferencedFile(blob.get());
      }
    }
    if (missingPath != null) {
      throw new FileReadException(missingPath, "the file is missing");
    }
    return context.output().build();
  }

  /** A list has a manifest for each runner. Returns the first whose layers were downloaded. */
  private static JsonValue selectManifest(HeaderContext context, JsonValue document)
      throws IOException {
    JsonValue incomplete = null;
    for (JsonValue child : document.get("manifests").items()) {
      Optional<StoredFile> blob = findBlob(context, child);
      if (blob.isPresent()) {
        JsonValue manifest = parseFile(context, context.output().addReferencedFile(blob.get()));
        if (hasAllLayers(context, manifest)) {
          return manifest;
        }
        incomplete = manifest;
      }
    }
    if (incomplete == null && document.get("manifests").isSet()) {
      throw new InvalidDataException("the blobs of all manifests in the list are missing");
    }
    return incomplete == null ? document : incomplete;
  }

  private static boolean hasAllLayers(HeaderContext context, JsonValue manifest)
      throws IOException {
    for (JsonValue layer : manifest.get("layers").items()) {
      if (findBlob(context, layer).isEmpty()) {
        return false;
      }
    }
    return true;
  }

  private static JsonValue parseFile(HeaderContext context, StoredFile file) throws IOException {
    if (file.length() > JsonValue.MAX_FILE_BYTES) {
      throw InvalidDataException.limitExceeded(
          "%s is too large for a manifest: the limit is %d bytes",
          file.name(), JsonValue.MAX_FILE_BYTES);
    }
    return JsonValue.parse(context.openInput(ByteSource.of(file)), "the manifest");
  }

  private static boolean holdsWeights(JsonValue layer) {
    return WEIGHTS_TYPE.matcher(layer.get("mediaType").text()).lookingAt();
  }

  private static Optional<StoredFile> findBlob(HeaderContext context, JsonValue layer)
      throws IOException {
    return context.siblings().findInAncestor(STORE_DEPTH, getBlobName(layer));
  }

  private static String getBlobName(JsonValue layer) {
    String digest = layer.get("digest").text();
    if (!DIGEST.matcher(digest).matches()) {
      throw new InvalidDataException(
          "the manifest is damaged: '%.80s' is not a SHA-256 digest", digest);
    }
    return "blobs/" + digest.replace(':', '-');
  }
}
