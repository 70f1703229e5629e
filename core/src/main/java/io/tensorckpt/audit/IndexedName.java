package io.tensorckpt.audit;

import java.util.List;

/**
 * A tensor name with the positions of its indices, such as 3 and 7 in {@code
 * layers.3.experts.7.weight}. An index is a numeric component, or the suffix of a component such as
 * {@code layer_3}.
 */
final class IndexedName {
  private static final int MAX_INDEX_COUNT = 6;
  private static final int MAX_DIGIT_COUNT = 6;
  private static final List<String> STACK_PREFIXES =
      List.of("layer_", "layers_", "block_", "blocks_", "expert_", "experts_", "_._");
  private static final List<String> EXPERT_PREFIXES =
      List.of("experts.", "experts/", "experts_", "expert.", "expert_");

  private final String name;

  /** The start and end offset of each index. */
  private final int[] offsets = new int[2 * MAX_INDEX_COUNT];

  private int indexCount;

  IndexedName(String name) {
    this.name = name;
    for (int start = 0, end;
        start < name.length() && indexCount < MAX_INDEX_COUNT;
        start = end + 1) {
      end = start;
      while (end < name.length() && name.charAt(end) >= '0' && name.charAt(end) <= '9') {
        end++;
      }
      if (end > start
          && end - start <= MAX_DIGIT_COUNT
          && isComponentBoundary(end)
          && (isComponentBoundary(start - 1) || hasPrefix(start, STACK_PREFIXES))) {
        offsets[2 * indexCount] = start;
        offsets[2 * indexCount++ + 1] = end;
      }
    }
  }

  /** Returns {@code name} without its last component, or "" if it has only one. */
  static String getParent(String name) {
    return name.substring(0, Math.max(0, Math.max(name.lastIndexOf('.'), name.lastIndexOf('/'))));
  }

  int getIndexCount() {
    return indexCount;
  }

  int getIndex(int position) {
    return Integer.parseInt(name, offsets[2 * position], offsets[2 * position + 1], 10);
  }

  /** Returns the text before the index at {@code position}. */
  String getPrefix(int position) {
    return name.substring(0, offsets[2 * position]);
  }

  /** Returns the text after the index at {@code position}. */
  String getSuffix(int position) {
    return name.substring(offsets[2 * position + 1]);
  }

  /** Returns the name with {@code *} for each index. */
  String toPattern() {
    StringBuilder pattern = new StringBuilder(name);
    for (int position = indexCount - 1; position >= 0; position--) {
      pattern.replace(offsets[2 * position], offsets[2 * position + 1], "*");
    }
    return pattern.toString();
  }

  /** Returns the position of the index of an expert, or -1 if there is none. */
  int findExpertPosition() {
    for (int position = 0; position < indexCount; position++) {
      if (hasPrefix(offsets[2 * position], EXPERT_PREFIXES)) {
        return position;
      }
    }
    return -1;
  }

  /** Returns whether the index selects a module without submodules, as in {@code mlp.2.weight}. */
  boolean isLeafIndex(int position) {
    return getParent(getSuffix(position)).isEmpty();
  }

  private boolean isComponentBoundary(int offset) {
    return offset < 0
        || offset == name.length()
        || name.charAt(offset) == '.'
        || name.charAt(offset) == '/';
  }

  private boolean hasPrefix(int offset, List<String> prefixes) {
    for (String prefix : prefixes) {
      if (name.regionMatches(true, offset - prefix.length(), prefix, 0, prefix.length())) {
        return true;
      }
    }
    return false;
  }
}
