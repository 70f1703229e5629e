package io.tensorckpt.transform.quant;

import io.tensorckpt.tensor.InvalidDataException;
import java.util.regex.Pattern;
import java.util.regex.PatternSyntaxException;

/** Regular expressions that a config file holds, written for Python. */
public final class PythonRegex {
  /** The limit on character reads in one match, which bounds catastrophic backtracking. */
  private static final int MAX_STEPS = 1_000_000;

  private PythonRegex() {}

  public static Pattern compile(String regex) {
    try {
      return Pattern.compile(regex.replace("(?P<", "(?<"));
    } catch (PatternSyntaxException e) {
      throw new InvalidDataException(
          "the config's pattern '%.80s' is invalid: %s", regex, e.getDescription());
    }
  }

  /** Matches at the start of {@code name}, like Python's {@code re.match}. */
  public static boolean matchesPrefix(Pattern pattern, String name) {
    return pattern.matcher(new StepLimitedText(name)).lookingAt();
  }

  private static final class StepLimitedText implements CharSequence {
    private final String text;
    private int stepCount;

    StepLimitedText(String text) {
      this.text = text;
    }

    @Override
    public char charAt(int index) {
      if (++stepCount > MAX_STEPS) {
        throw InvalidDataException.limitExceeded(
            "a pattern of the config takes too long to match: the limit is %d steps", MAX_STEPS);
      }
      return text.charAt(index);
    }

    @Override
    public int length() {
      return text.length();
    }

    @Override
    public CharSequence subSequence(int start, int end) {
      return text.subSequence(start, end);
    }

    @Override
    public String toString() {
      return text;
    }
  }
}
