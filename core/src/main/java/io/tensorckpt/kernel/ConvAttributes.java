package io.tensorckpt.kernel;

import io.tensorckpt.tensor.InvalidDataException;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/**
 * The attributes of ONNX's Conv, and the position of the channel axis. An empty array selects the
 * default.
 *
 * @param pads the leading padding of each axis, then the trailing padding of each axis
 */
public record ConvAttributes(
    long[] kernelShape,
    long[] strides,
    long[] dilations,
    long[] pads,
    AutoPad autoPad,
    long group,
    boolean channelsLast) {

  private static final List<String> NAMES =
      List.of("auto_pad", "dilations", "group", "kernel_shape", "layout", "pads", "strides");
  private static final List<String> LAYOUTS = List.of("channels_first", "channels_last");
  private static final Pattern BRACKETED = Pattern.compile("^\\[(.*)]$");

  public enum AutoPad {
    NOTSET,
    VALID,
    SAME_UPPER,
    SAME_LOWER
  }

  public ConvAttributes {
    checkRange("kernel_shape", 1, kernelShape);
    checkRange("strides", 1, strides);
    checkRange("dilations", 1, dilations);
    checkRange("pads", 0, pads);
    checkRange("group", 1, group);
    if (autoPad != AutoPad.NOTSET && Arrays.stream(pads).anyMatch(pad -> pad != 0)) {
      throw new InvalidDataException("pads cannot be given together with auto_pad %s", autoPad);
    }
  }

  /** Parses entries such as {@code strides: "2,2"} and {@code layout: "channels_last"}. */
  public static ConvAttributes parse(Map<String, String> attributes) {
    for (String name : attributes.keySet()) {
      if (!NAMES.contains(name)) {
        throw new InvalidDataException(
            "unknown attribute '%s'; the attributes are %s", name, NAMES);
      }
    }
    long[] group = parseIntegers(attributes, "group");
    if (group.length > 1) {
      throw new InvalidDataException("group must be one integer, not %s", Arrays.toString(group));
    }
    return new ConvAttributes(
        parseIntegers(attributes, "kernel_shape"),
        parseIntegers(attributes, "strides"),
        parseIntegers(attributes, "dilations"),
        parseIntegers(attributes, "pads"),
        parseChoice(attributes, "auto_pad", List.of(AutoPad.values())),
        group.length == 0 ? 1 : group[0],
        parseChoice(attributes, "layout", LAYOUTS).equals("channels_last"));
  }

  private static long[] parseIntegers(Map<String, String> attributes, String name) {
    String value = attributes.get(name);
    if (value == null) {
      return new long[0];
    }
    try {
      return Arrays.stream(BRACKETED.matcher(value.strip()).replaceAll("$1").split(",", -1))
          .mapToLong(part -> Long.parseLong(part.strip()))
          .toArray();
    } catch (NumberFormatException e) {
      throw new InvalidDataException("%s must be comma-separated integers, not '%s'", name, value);
    }
  }

  /** The first of {@code choices} is the default. */
  private static <T> T parseChoice(Map<String, String> attributes, String name, List<T> choices) {
    return parseChoice(name, attributes.getOrDefault(name, choices.get(0).toString()), choices);
  }

  /** Returns the element of {@code choices} that {@code value} spells, ignoring case. */
  public static <T> T parseChoice(String name, String value, List<T> choices) {
    return choices.stream()
        .filter(choice -> choice.toString().equalsIgnoreCase(value.strip()))
        .findFirst()
        .orElseThrow(
            () -> new InvalidDataException("%s must be one of %s, not '%s'", name, choices, value));
  }

  private static void checkRange(String name, int minimum, long... values) {
    if (Arrays.stream(values).anyMatch(value -> value < minimum || value > Integer.MAX_VALUE)) {
      throw new InvalidDataException(
          "%s must be from %d to %d, not %s",
          name, minimum, Integer.MAX_VALUE, Arrays.toString(values));
    }
  }
}
