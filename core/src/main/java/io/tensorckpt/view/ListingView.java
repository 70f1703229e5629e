package io.tensorckpt.view;

import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.Failure;
import org.jspecify.annotations.Nullable;

/** A view that the command {@code ls} can print as a table under its totals. */
public abstract class ListingView<T> extends View<T> {
  private static final long serialVersionUID = 1;

  /** What a listing counts. */
  public enum Unit {
    TENSOR,
    FILE,
    CHECKPOINT,
    ROW
  }

  /**
   * What one record contributes to a listing's totals.
   *
   * @param category the label that it is counted under, such as its dtype
   */
  public record Contribution(
      @Nullable String checkpoint,
      @Nullable String file,
      boolean isError,
      boolean isTrainingState,
      String category,
      long numel,
      long byteCount) {
    static Contribution ofRow(String checkpoint, @Nullable String file, @Nullable Failure error) {
      return new Contribution(checkpoint, file, error != null, false, "", 0, 0);
    }
  }

  ListingView(ReadOptions options) {
    super(options);
  }

  public abstract Unit getUnit();

  public abstract Contribution getContribution(T record);
}
