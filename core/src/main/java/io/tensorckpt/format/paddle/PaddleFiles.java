package io.tensorckpt.format.paddle;

import io.tensorckpt.io.PathUtils;
import java.util.List;
import java.util.regex.Pattern;

/** The file name rules that associate a program with its combined parameters. */
public final class PaddleFiles {
  public static final String PROGRAM = "__model__";

  /**
   * The name of a program that is written but not committed. The variables that it lists are
   * skipped.
   */
  public static final String PENDING_PROGRAM = "__model__.pending";

  private static final String PIR_PROGRAM = "__model__.json";
  private static final List<String> FIXED_PROGRAMS = List.of(PROGRAM, "model", PIR_PROGRAM);
  private static final List<String> FIXED_PARAMETERS = List.of("__params__", "params");
  private static final String PARAMETERS = ".pdiparams";

  private static final Pattern VARIABLE = Pattern.compile("(?s).+\\.[wb]_\\d+(_\\w+)?");

  private PaddleFiles() {}

  static boolean hasFixedProgramName(String name) {
    return FIXED_PROGRAMS.contains(name) || name.equals(PENDING_PROGRAM);
  }

  /** Returns whether {@code name} is used only for programs. */
  public static boolean isProgramFileName(String name) {
    return name.equals(PROGRAM) || name.equals(PIR_PROGRAM) || name.endsWith(".pdmodel");
  }

  /**
   * Returns whether {@code name} is a parameter name that Paddle generates, such as {@code
   * fc_0.w_0}.
   */
  public static boolean isGeneratedVariableName(String name) {
    return VARIABLE.matcher(name).matches();
  }

  static boolean hasParameterExtension(String name) {
    return name.endsWith(PARAMETERS);
  }

  static boolean isCombinedParametersName(String name) {
    return hasParameterExtension(name) || FIXED_PARAMETERS.contains(name);
  }

  static List<String> listProgramNames(String parameters) {
    String stem = PathUtils.getStem(parameters);
    return hasParameterExtension(parameters)
        ? List.of(stem + ".json", stem + ".pdmodel")
        : FIXED_PROGRAMS;
  }

  static List<String> listParameterNames(String program) {
    return FIXED_PROGRAMS.contains(program)
        ? FIXED_PARAMETERS
        : List.of(PathUtils.getStem(program) + PARAMETERS);
  }
}
