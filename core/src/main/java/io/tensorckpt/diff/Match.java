package io.tensorckpt.diff;

import io.tensorckpt.checkpoint.pair.PrefixRule;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.Serializable;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * A tensor and its counterpart. One of them is null if the other is unmatched.
 *
 * @param rule a description of what matched them; empty if their names are equal
 */
public record Match(@Nullable TensorDescriptor loaded, @Nullable TensorDescriptor base, String rule)
    implements Serializable {
  public static final String EXPORT_RULE = "the export's original names";

  /** The rule of an unmatched tensor that the architecture in its config does not load. */
  public static final String UNUSED_RULE = "unused by the architecture";

  static final String BY_VALUE = "their values";
  static final String TRANSPOSED_SUFFIX = ", transposed";
  static final String AMBIGUOUS_SUFFIX = ", among equal tensors";
  static final String RULE_SEPARATOR = " with ";

  public static boolean isValueRule(String rule) {
    return rule.startsWith(BY_VALUE);
  }

  public static boolean isTransposedRule(String rule) {
    return rule.startsWith(BY_VALUE + TRANSPOSED_SUFFIX);
  }

  /** Returns whether other tensors have the same sample, so that the counterpart is arbitrary. */
  public static boolean isAmbiguousRule(String rule) {
    return isValueRule(rule) && rule.endsWith(AMBIGUOUS_SUFFIX);
  }

  public static boolean isTiedRule(String rule) {
    return rule.equals(TiedWeights.RULE);
  }

  /** Returns whether {@code rule} undoes an export, a fusion or transformers' renaming. */
  public static boolean isLayoutRule(String rule) {
    return rule.equals(EXPORT_RULE)
        || rule.equals(FusedProjections.RULE)
        || rule.equals(MemoryNameKeys.RULE);
  }

  /** Returns the part of {@code rule} that describes a prefix, if there is one. */
  public static Optional<String> findPrefixRule(String rule) {
    int separatorIndex = rule.indexOf("'" + RULE_SEPARATOR);
    return rule.startsWith(PrefixRule.DESCRIPTION_START)
        ? Optional.of(separatorIndex < 0 ? rule : rule.substring(0, separatorIndex + 1))
        : Optional.empty();
  }

  /** Returns {@code rule} as a step that turns one side into the other. */
  public static String describeStep(String rule) {
    return !isValueRule(rule)
        ? rule
        : isTransposedRule(rule) ? "a transposed layout" : "a renaming, found by value";
  }

  boolean hasUndecodedTensor() {
    return (loaded != null && loaded.undecoded() != null)
        || (base != null && base.undecoded() != null);
  }

  boolean hasDifferentShapes() {
    return loaded != null && base != null && !loaded.shape().equals(base.shape());
  }

  /** Returns "name", "rule" or "value", or null without a counterpart. */
  public @Nullable String getPairingMethod() {
    return loaded == null || base == null
        ? null
        : rule.isEmpty() ? "name" : isValueRule(rule) ? "value" : "rule";
  }
}
