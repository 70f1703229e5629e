package io.tensorckpt.fuzz;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** A parser to fuzz, and its seed fixtures. */
enum Target {
  SAFETENSORS("safetensors", ".*\\.safetensors"),
  INDEX("safetensors", ".*\\.json"),
  PICKLE("pytorch numpy paddle", ".*\\.(pkl|pdparams|pdopt)|.*/lone.pdtensor"),
  TORCH_PACKAGE("pytorch", ".*package\\.pt"),
  TORCH_ZIP("pytorch", ".*(?<!legacy|package)\\.(pt|ckpt)"),
  TORCH_EXPORT("pytorch", ".*\\.pt2"),
  TORCH_OLD("pytorch", ".*(legacy\\.pt|\\.tar)"),
  NUMPY("numpy", ".*\\.np[yz]"),
  DCP("dcp", ".*"),
  ONNX("onnx", ".*\\.(onnx|pb)"),
  PADDLE("paddle", "(?!.*\\.(pdparams|pdopt|safetensors)|.*/(lone|types/)).*"),
  BURN_RECORD("burn", ".*\\.(mpk|json|gz)"),
  BURNPACK("burn", ".*\\.bpk"),
  GGUF("gguf", ".*"),
  MODELS("models", ".*"),
  TENSORFLOW("tensorflow", ".*"),
  KERAS("keras", ".*"),
  TFLITE("tflite", ".*"),
  FLAX("flax", ".*"),
  ORBAX("orbax", ".*"),
  RANKS("ranks", ".*"),
  ARCHIVES("archives", ".*"),
  OLLAMA("ollama", ".*/manifests/.*"),
  MANIFESTS("", ".*"),
  TOKENIZERS("", ".*"),
  MEGATRON_CONFIG("", ".*"),
  /** Its seed is no checkpoint: it is a log that {@code peers/trainer_runs.py} generated. */
  TRAINER_LOG("", ".*");

  private final String formats;
  private final String fileNameRegex;

  Target(String formats, String fileNameRegex) {
    this.formats = formats;
    this.fileNameRegex = fileNameRegex;
  }

  /** Returns the names of the fixture directories. */
  static List<String> listFormats() {
    return Stream.of(values())
        .flatMap(target -> Stream.of(target.formats.split(" ")))
        .filter(format -> !format.isEmpty())
        .distinct()
        .toList();
  }

  List<FixtureCopy> copyFixtures(Path tempDirectory) throws IOException {
    if (this == TRAINER_LOG) {
      return List.of(FixtureCopy.copyTrainerLog(tempDirectory));
    } else if (this == MANIFESTS) {
      return FixtureCopy.copyManifests(tempDirectory);
    } else if (this == TOKENIZERS) {
      return FixtureCopy.copyWithSiblings(
          tempDirectory,
          "analysis/bert/vocab.txt",
          "analysis/bpe/tokenizer.json",
          "analysis/gpt2/vocab.json",
          "analysis/sentencepiece/tokenizer.model",
          "analysis/unigram/tokenizer.json");
    } else if (this == MEGATRON_CONFIG) {
      return FixtureCopy.copyWithSiblings(
          tempDirectory, "megatron/llama/model/iter_0000001/run_config.yaml");
    }
    List<FixtureCopy> fixtures = new ArrayList<>();
    for (String format : formats.split(" ", -1)) {
      fixtures.addAll(FixtureCopy.copyFormat(format, tempDirectory));
    }
    fixtures.removeIf(fixture -> !fixture.name().matches(fileNameRegex));
    return List.copyOf(fixtures);
  }
}
