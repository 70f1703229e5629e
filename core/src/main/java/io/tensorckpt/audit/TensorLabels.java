package io.tensorckpt.audit;

import io.tensorckpt.analysis.WeightMatrices;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorRecord;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * The position of a tensor in its model, from its name.
 *
 * @param module the name with {@code *} for the indices of the layer and the expert
 */
public record TensorLabels(@Nullable Integer layer, @Nullable Integer expert, String module) {
  private static final Pattern LAYER_PREFIX =
      Pattern.compile("(?is)(.*[./_])?(layers?|(res)?blocks?|blk|h)[./_]");

  /** An optimizer numbers its parameters, not layers. */
  private static final Pattern STATE_PREFIX =
      Pattern.compile("(?s)(.*[./])?(state|param_groups)[./]");

  public static TensorLabels of(String name) {
    IndexedName indexed = new IndexedName(name);
    int expertPosition = indexed.findExpertPosition();
    int layerPosition = findLayerPosition(indexed, expertPosition);
    StringBuilder module = new StringBuilder(name);
    for (int position = indexed.getIndexCount() - 1; position >= 0; position--) {
      if (position == layerPosition || position == expertPosition) {
        int end = name.length() - indexed.getSuffix(position).length();
        module.replace(indexed.getPrefix(position).length(), end, "*");
      }
    }
    return new TensorLabels(
        layerPosition < 0 ? null : indexed.getIndex(layerPosition),
        expertPosition < 0 ? null : indexed.getIndex(expertPosition),
        module.toString());
  }

  /**
   * Returns the expert in the record's name, or else its index in a stack of experts.
   *
   * @param isByRow whether the index of a slice is along axis 0
   */
  public static @Nullable Integer findExpert(TensorRecord record, boolean isByRow) {
    TensorMetadata tensor = record.getSubject();
    Long index = record.index();
    Integer expert = tensor == null ? null : of(tensor.name()).expert;
    if (expert != null || tensor == null || index == null || !isByRow) {
      return expert;
    }
    boolean isExpertAxis =
        WeightMatrices.isExpertStack(tensor.name(), tensor.shape())
            && tensor.numel() == tensor.shape().stride(0);
    return isExpertAxis ? index.intValue() : null;
  }

  /** Returns the first index after a word such as "layers", or else the first other one, or -1. */
  private static int findLayerPosition(IndexedName name, int expertPosition) {
    int end = expertPosition < 0 ? name.getIndexCount() : expertPosition;
    for (int position = 0; position < end; position++) {
      if (LAYER_PREFIX.matcher(name.getPrefix(position)).matches()) {
        return position;
      }
    }
    return end > 0 && !STATE_PREFIX.matcher(name.getPrefix(0)).matches() ? 0 : -1;
  }
}
