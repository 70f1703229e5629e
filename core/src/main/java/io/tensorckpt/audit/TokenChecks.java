package io.tensorckpt.audit;

import io.tensorckpt.analysis.TokenRows;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.scan.TensorStats;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.Collectors;
import java.util.stream.LongStream;

/** Finds untrained tokens, and gives the text of the tokens that a finding concerns. */
final class TokenChecks {
  /** A run of this many consecutive ids is listed by its ends. */
  private static final int MIN_RANGE_LENGTH = 8;

  private static final int MAX_LISTED_ENTRIES = 40;
  private static final int MAX_QUOTED_ROWS = 6;

  private TokenChecks() {}

  static Optional<Finding> checkUntrainedTokens(
      TensorStats embedding, BitSet untrainedRows, TokenRows tokens) {
    int[] ids = untrainedRows.stream().filter(row -> tokens.findText(row) != null).toArray();
    if (ids.length == 0) {
      return Optional.empty();
    }
    List<String> entries = new ArrayList<>();
    int start = 0;
    for (int end; start < ids.length && entries.size() < MAX_LISTED_ENTRIES; start = end) {
      end = start + 1;
      while (end < ids.length && ids[end] == ids[end - 1] + 1) {
        end++;
      }
      end = end - start < MIN_RANGE_LENGTH ? start + 1 : end;
      entries.add(
          formatToken(ids[start], tokens)
              + (end - start > 1 ? " to " + formatToken(ids[end - 1], tokens) : ""));
    }
    return Optional.of(
        TensorChecks.createFinding(
            embedding,
            FindingKind.UNTRAINED_TOKENS,
            Formatting.formatCount(ids.length, "token")
                + " with nearly the same row, as if never seen in training: "
                + String.join(", ", entries)
                + (start < ids.length
                    ? " and " + Formatting.formatCount(ids.length - start) + " more"
                    : "")));
  }

  private static String formatToken(int id, TokenRows tokens) {
    return id + " " + TokenRows.quote(Objects.toString(tokens.findText(id), ""));
  }

  /**
   * Returns a phrase such as {@code (token "a")} after a space, or "" if no row has a known token.
   */
  static String describeTokens(TokenRows tokens, LongStream rows) {
    List<String> texts =
        rows.mapToObj(tokens::findText)
            .filter(Objects::nonNull)
            .limit(MAX_QUOTED_ROWS + 1)
            .map(TokenRows::quote)
            .toList();
    if (texts.isEmpty()) {
      return "";
    }
    return texts.stream()
        .limit(MAX_QUOTED_ROWS)
        .collect(
            Collectors.joining(
                ", ",
                texts.size() == 1 ? " (token " : " (tokens ",
                texts.size() > MAX_QUOTED_ROWS ? ", ...)" : ")"));
  }
}
