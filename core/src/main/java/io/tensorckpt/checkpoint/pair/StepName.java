package io.tensorckpt.checkpoint.pair;

import io.tensorckpt.checkpoint.NaturalOrder;
import java.math.BigInteger;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.IntPredicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;

/**
 * The parsed name of a step's directory or file, such as {@code epoch=2-step=300-loss=0.63}.
 *
 * @param pattern the name with its numbers masked, which is equal throughout a series
 * @param counters its integers, excluding metrics
 * @param labels what the text before each counter calls it
 * @param stepIndex the index of the counter that is labeled as the step, or -1
 */
record StepName(
    String text, String pattern, List<BigInteger> counters, List<Label> labels, int stepIndex) {
  enum Label {
    NONE,
    STEP,
    OTHER
  }

  private static final Pattern BEFORE_A_SAVE_NUMBER =
      Pattern.compile("(?i)(checkpoint|ch?kpt|snapshot|epoch)[=_.-]?$");
  private static final Pattern BEFORE_ANOTHER_NUMBER =
      Pattern.compile(
          "(?i)(?<![a-z])(seed|run|trial|fold|version|exp(eriment)?|job|lr|rank|shard|part|layer|expert|[tpd]p)[=_.-]?$");
  private static final String FRACTION =
      "(?:(?<=[=_-])-)?(?:\\d+\\.\\d+(?:e[-+]?\\d+)?|\\d+e-\\d+)";
  private static final String NOT_FINITE = "(?:(?<=[=_-]|loss|acc|ppl)-?(?:nan|inf)(?![a-z]))";
  private static final String METRIC =
      "(?i)(?<![a-z])(val|eval|train)?(loss|acc(uracy)?|ppl|score|bleu|[wc]er)[=_-]?";
  private static final Pattern WITH_METRICS =
      Pattern.compile("(?i)(" + FRACTION + "|" + NOT_FINITE + ")|\\d+");
  private static final Pattern DIGITS_ONLY = Pattern.compile("\\d+");
  private static final Pattern BEFORE_A_STEP =
      Pattern.compile("(?i)(steps?|iter(ations?)?|updates?)[=_.-]?$");
  private static final Pattern BEFORE_A_METRIC = Pattern.compile(METRIC + "$");
  private static final Pattern METRIC_AND_VALUE = Pattern.compile(METRIC + "-?\\d");

  /**
   * @param hasMetrics whether a decimal number is one metric, rather than two counters
   */
  static StepName of(String text, boolean hasMetrics) {
    Matcher number = (hasMetrics ? WITH_METRICS : DIGITS_ONLY).matcher(text);
    List<BigInteger> counters = new ArrayList<>();
    StringBuilder pattern = new StringBuilder();
    List<Label> labels = new ArrayList<>();
    StringBuilder otherNumbers = new StringBuilder();
    int step = -1;
    while (number.find()) {
      String before = text.substring(0, number.start());
      boolean isMetric =
          hasMetrics && (number.group(1) != null || BEFORE_A_METRIC.matcher(before).find());
      if (!isMetric) {
        step = BEFORE_A_STEP.matcher(before).find() ? counters.size() : step;
        counters.add(new BigInteger(number.group()));
        Label label = parseLabel(before);
        labels.add(label);
        otherNumbers.append(label == Label.OTHER ? "/" + number.group() : "");
      }
      number.appendReplacement(pattern, isMetric ? "/" : "0");
    }
    // The files seed1_step10 and seed2_step10 belong to different series.
    number.appendTail(pattern).append(labels.contains(Label.STEP) ? otherNumbers : "");
    return new StepName(text, pattern.toString(), counters, labels, step);
  }

  /** See {@link Step#maskName}. */
  static String maskNumbers(String text) {
    boolean hasStep = of(text, true).labels.contains(Label.STEP);
    return WITH_METRICS
        .matcher(text)
        .replaceAll(number ->
            hasStep
                    && number.group(1) == null
                    && parseLabel(text.substring(0, number.start())) == Label.OTHER
                ? number.group()
                : "*");
  }

  private static Label parseLabel(String before) {
    if (BEFORE_A_STEP.matcher(before).find() || BEFORE_A_SAVE_NUMBER.matcher(before).find()) {
      return Label.STEP;
    }
    return BEFORE_ANOTHER_NUMBER.matcher(before).find() ? Label.OTHER : Label.NONE;
  }

  /** Returns the index of the counter that is labeled as a step, an epoch or a save, or -1. */
  int findLabeledCounter() {
    return stepIndex >= 0 ? stepIndex : labels.lastIndexOf(Label.STEP);
  }

  static boolean containsMetric(String text) {
    return METRIC_AND_VALUE.matcher(text).find();
  }

  /**
   * Returns the index of the labeled step counter if it varies, or else of the last that varies, or
   * -1.
   */
  static int findStepCounter(List<StepName> series) {
    IntPredicate varies =
        index -> series.stream().map(name -> name.counters.get(index)).distinct().count() > 1;
    StepName first = series.get(0);
    return first.stepIndex >= 0 && varies.test(first.stepIndex)
        ? first.stepIndex
        : IntStream.range(0, first.counters.size()).filter(varies).max().orElse(-1);
  }

  static int compare(StepName left, StepName right) {
    int order =
        Arrays.compare(
            left.counters.toArray(BigInteger[]::new), right.counters.toArray(BigInteger[]::new));
    return order != 0 ? order : NaturalOrder.compare(left.text, right.text);
  }
}
