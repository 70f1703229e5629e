package io.tensorckpt.checkpoint;

/** Compares strings with their numbers by value: {@code step-9} before {@code step-10}. */
public final class NaturalOrder {
  private NaturalOrder() {}

  public static int compare(String left, String right) {
    int i = 0;
    int j = 0;
    while (i < left.length() && j < right.length()) {
      int order;
      if (isDigit(left, i) && isDigit(right, j)) {
        i = skipZeros(left, i);
        j = skipZeros(right, j);
        order = 0;
        for (; isDigit(left, i) && isDigit(right, j); i++, j++) {
          order = order != 0 ? order : left.charAt(i) - right.charAt(j);
        }
        order = isDigit(left, i) ? 1 : isDigit(right, j) ? -1 : order;
      } else {
        order = left.charAt(i++) - right.charAt(j++);
      }
      if (order != 0) {
        return order;
      }
    }
    int lengthDifference = (left.length() - i) - (right.length() - j);
    return lengthDifference != 0 ? lengthDifference : left.compareTo(right);
  }

  private static int skipZeros(String text, int index) {
    while (index < text.length() && text.charAt(index) == '0') {
      index++;
    }
    return index;
  }

  private static boolean isDigit(String text, int index) {
    return index < text.length() && text.charAt(index) >= '0' && text.charAt(index) <= '9';
  }
}
