package io.tensorckpt.checkpoint;

import io.tensorckpt.io.StoredFile;
import java.util.List;
import java.util.Optional;
import java.util.regex.Pattern;

/** Recognizes weights in unsupported formats, so that they are never skipped silently. */
final class UnsupportedFormats {
  private record Kind(String format, Pattern path) {
    Kind(String format, String path) {
      this(format, Pattern.compile("(?is)(" + path + ")\\z"));
    }
  }

  private static final List<Kind> KINDS =
      List.of(
          new Kind("OpenVINO", "/openvino_[^/]*\\.bin"),
          new Kind("ExecuTorch", "\\.pte"),
          new Kind("ORT", "\\.ort"),
          new Kind("Compressed", "\\.(pth?|ckpt|safetensors|onnx|gguf|pdparams)\\.(bz2|xz|zst)"),
          new Kind("Core ML", "\\.mlmodel|\\.(mlpackage|mlmodelc)/.*\\.bin"));

  /** A {@code .pt2} archive whose first entry is compiled code, not an exported program. */
  private static final Pattern COMPILED =
      Pattern.compile("(?s)PK\\x03\\x04.{26}([^/]*/)?data/(aotinductor|executorch)/");

  private UnsupportedFormats() {}

  static Optional<FileScanResult> detectByFileName(StoredFile file) {
    return KINDS.stream()
        .filter(kind -> kind.path.matcher(file.path()).find())
        .map(kind -> FileScanResult.unsupported(file, kind.format))
        .findFirst();
  }

  static boolean isCompiledTorch(String head) {
    return COMPILED.matcher(head).lookingAt();
  }
}
