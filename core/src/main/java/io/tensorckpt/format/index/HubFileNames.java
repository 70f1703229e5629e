package io.tensorckpt.format.index;

import java.util.regex.Pattern;

/** The names under which a Hugging Face repository stores one model for several frameworks. */
public final class HubFileNames {
  private static final Pattern PYTORCH =
      Pattern.compile(
          "(model|(diffusion_)?pytorch_model)([.-].*)?\\.(safetensors|bin)(\\.index.*)?");
  private static final Pattern OTHER_FRAMEWORK =
      Pattern.compile(
          "(tf_model|(diffusion_)?flax_model)[.-].*|.*\\.tflite|variables\\.(index|data-.*)");

  private HubFileNames() {}

  public static boolean isPytorchModel(String fileName) {
    return PYTORCH.matcher(fileName).matches();
  }

  public static boolean isOtherFrameworkModel(String fileName) {
    return OTHER_FRAMEWORK.matcher(fileName).matches();
  }
}
