package io.tensorckpt.checkpoint;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * Tells training state from weights by a tensor's path and the paths of its siblings. A key that a
 * model could use for a module, such as {@code optimizer} or {@code state}, is not enough alone.
 */
public final class TrainingStateDetector {
  enum Category {
    WEIGHT,
    OPTIMIZER,
    /** The state of a scheduler, a random number generator or a training loop. */
    OTHER_STATE
  }

  /** What one segment of a path indicates. The first matching constant applies. */
  private enum KeyType {
    /** Only optimizers use it: a serialized state, or a slot of torch, Paddle or Burn. */
    OPTIMIZER_STATE(
        "opt_states?|(\\w+_)?optim(i[sz]ers?)?_?states?(_dicts?)?|optimizer_weights"
            + "|OPTIMIZER_SLOT|param_states|param_groups"
            + "|(max_)?exp_avg(_sq)?(_row|_col)?|exp_inf|momentum_buffer|square_avg|acc_delta"
            + "|(\\w+_)?(moment[12]|moment2_max|beta[12]_pow_acc)_\\d+|beta[12]_power(_\\d+)?"
            + "|[wb]_\\d+\\w*_(velocity|moment|momentum|mean_square|mean_grad|inf_norm"
            + "|avg_squared_(grad|update))_\\d+"),
    OPTIMIZER("(\\w+_)?[oO]ptim(i[sz]ers?)?([_A-Z0-9]\\w*)?"),
    SCHEDULER_STATE(
        "(lr_)?(scheduler|scaler)_state(_dict)?|base_lrs|_last_lr|_step_count|_growth_tracker"),
    SCHEDULER("lr_schedulers?|LR_Scheduler"),
    RANDOM("(\\w+_)?(p?rngs?|random_states?|(manual|random)_seed(_all)?)(_\\w+)?"),
    /** The key above the slots of each parameter in a torch optimizer. */
    STATE("state"),
    /** TensorFlow 1 stores a slot as {@code VARIABLE/SLOT}. */
    TENSORFLOW_SLOT(
        "(Adam\\w*|Momentum|RMSProp|Adagrad|Adadelta|Adafactor|Ftrl|LAMB\\w*)(_\\d+)?"
            + "|adam_[mv]|adafactor_(m|v[rc]?)"),
    /** optax stores Adam's moments as two trees, beside {@code count}. */
    OPTAX_MOMENT("mu|nu"),
    /** Burn stores a slot as {@code ID.V1.RankN.SLOT}. */
    BURN_RANK("Rank\\d"),
    TRAINING_LOOP("callbacks|loops"),
    NONE("(?s).*");

    private final Pattern pattern;

    KeyType(String regex) {
      pattern = Pattern.compile(regex);
    }
  }

  private static final int MAX_KEY_LENGTH = 128;

  private static final Pattern PARAMETER =
      Pattern.compile(
          "(^|[./])(weight|bias|kernel|embeddings?|gamma)(_\\w+|:0|\\.value|/\\.ATTRIBUTES/\\w+)?$");

  /** Slots whose names are too common to identify an optimizer outside a {@code state} key. */
  private static final Pattern COMMON_SLOT =
      Pattern.compile("step|sum|momentum|state[12]|(row|col)_var|variance|ax|prev|step_size");

  /** The keys under which Flax and Keras optimizers hold the model itself. */
  private static final Pattern MODEL_IN_OPTIMIZER =
      Pattern.compile("(target|model|_trainable_variables)[./]");

  /** A segment of a tensor's name, from {@code start} to {@code end}, exclusive. */
  private record Key(KeyType type, String name, int start, int end) {
    String path() {
      return name.substring(0, end);
    }

    String remainder() {
      return name.substring(Math.min(end + 1, name.length()));
    }
  }

  private final List<TensorDescriptor> tensors;
  private final Map<String, KeyType> typesByKey = new HashMap<>();

  /** Paths that have a parameter below them with no optimizer key in between. */
  private final Set<String> modulePaths = new HashSet<>();

  /** Paths below a {@code state} key that hold a known slot. */
  private final Set<String> slotParents = new HashSet<>();

  private @Nullable Set<String> names;

  private TrainingStateDetector(List<TensorDescriptor> tensors) {
    this.tensors = tensors;
  }

  /** Returns the category of each tensor, in the order of {@code tensors}. */
  static List<Category> categorize(List<TensorDescriptor> tensors) {
    TrainingStateDetector detector = new TrainingStateDetector(tensors);
    List<List<Key>> keys = new ArrayList<>(tensors.size());
    for (TensorDescriptor tensor : tensors) {
      keys.add(detector.parseKeys(tensor.name()));
    }
    List<Category> categories = new ArrayList<>(tensors.size());
    for (int i = 0; i < tensors.size(); i++) {
      categories.add(detector.categorize(tensors.get(i), keys.get(i)));
    }
    return categories;
  }

  /**
   * Returns whether {@code name} alone shows optimizer state, for a stored row that has no role.
   */
  public static boolean isOptimizerPath(String name) {
    TrainingStateDetector detector = new TrainingStateDetector(List.of());
    return detector.parseKeys(name).stream()
        .anyMatch(key -> detector.isOptimizerKey(key, KeyType.NONE));
  }

  /** Returns whether {@code name} ends as a module's parameter does, such as {@code fc.weight}. */
  public static boolean isParameterName(String name) {
    return PARAMETER.matcher(name).find();
  }

  /** Returns the significant keys of {@code name}, and records what they show of its siblings. */
  private List<Key> parseKeys(String name) {
    List<Key> keys = List.of();
    for (int start = 0, end = 0; end <= name.length(); end++) {
      if (end == name.length() || name.charAt(end) == '.' || name.charAt(end) == '/') {
        KeyType type =
            end - start > MAX_KEY_LENGTH
                ? KeyType.NONE
                : typesByKey.computeIfAbsent(
                    name.substring(start, end), TrainingStateDetector::findKeyType);
        if (type != KeyType.NONE) {
          keys = keys.isEmpty() ? new ArrayList<>(2) : keys;
          keys.add(new Key(type, name, start, end));
        }
        start = end + 1;
      }
    }
    if (!keys.isEmpty()) {
      recordStructure(name, keys);
    }
    return keys;
  }

  private static KeyType findKeyType(String key) {
    for (KeyType type : KeyType.values()) {
      if (type.pattern.matcher(key).matches()) {
        return type;
      }
    }
    return KeyType.NONE;
  }

  private void recordStructure(String name, List<Key> keys) {
    Key last = keys.get(keys.size() - 1);
    if (isParameterName(name) && !MODEL_IN_OPTIMIZER.matcher(last.remainder()).lookingAt()) {
      modulePaths.add(last.path());
    }
    String parent = getParent(name);
    String leaf = name.substring(parent.length());
    for (Key key : keys) {
      if (key.type == KeyType.STATE
          && key.end + 1 < parent.length()
          && (isDistinctiveSlot(leaf)
              || (COMMON_SLOT.matcher(leaf).matches() && isParameterKey(key, parent)))) {
        slotParents.add(parent);
        return;
      }
    }
  }

  /** Returns whether {@code key} is a slot such as {@code exp_avg}, and not a whole state. */
  private boolean isDistinctiveSlot(String key) {
    return typesByKey.get(key) == KeyType.OPTIMIZER_STATE && !key.contains("state");
  }

  /** Returns whether {@code parent} is {@code state.INDEX.} or {@code state.PARAMETER_NAME.}. */
  private static boolean isParameterKey(Key state, String parent) {
    String key = parent.substring(state.end + 1, parent.length() - 1);
    return key.matches("\\d+") || isParameterName(key);
  }

  private Category categorize(TensorDescriptor tensor, List<Key> keys) {
    for (int i = 0; i < keys.size(); i++) {
      Key key = keys.get(i);
      if (isOptimizerKey(key, i + 1 < keys.size() ? keys.get(i + 1).type : KeyType.NONE)) {
        return Category.OPTIMIZER;
      } else if (isOtherStateKey(key, tensor)) {
        return Category.OTHER_STATE;
      }
    }
    return Category.WEIGHT;
  }

  private boolean isOptimizerKey(Key key, KeyType nextType) {
    String prefix = key.name.substring(0, key.start);
    String remainder = key.remainder();
    return switch (key.type) {
      case OPTIMIZER_STATE -> true;
      case OPTIMIZER ->
          !remainder.isEmpty()
              && !MODEL_IN_OPTIMIZER.matcher(remainder).lookingAt()
              && (nextType == KeyType.STATE || !modulePaths.contains(key.path()));
      case STATE ->
          slotParents.contains(getParent(key.name))
              || (key.start == 0
                  && remainder.matches("(?s)\\d+\\..+")
                  && !modulePaths.contains(key.path()));
      case TENSORFLOW_SLOT ->
          remainder.isEmpty() && key.start > 0 && hasTensor(key.name.substring(0, key.start - 1));
      case OPTAX_MOMENT ->
          hasTensor(prefix + "count")
              && hasTensor(prefix + "mu." + remainder)
              && hasTensor(prefix + "nu." + remainder);
      case BURN_RANK -> prefix.endsWith(".V1.");
      default -> false;
    };
  }

  private boolean isOtherStateKey(Key key, TensorDescriptor tensor) {
    return switch (key.type) {
      case SCHEDULER_STATE, SCHEDULER -> !modulePaths.contains(key.path());
      case RANDOM -> !tensor.dtype().isFloating() && !isParameterName(key.name);
      // A callback may also hold weights, such as a moving average.
      case TRAINING_LOOP ->
          key.start == 0 && tensor.shape().rank() == 0 && !modulePaths.contains(key.path());
      default -> false;
    };
  }

  private boolean hasTensor(String name) {
    if (names == null) {
      names = tensors.stream().map(TensorDescriptor::name).collect(Collectors.toSet());
    }
    return names.contains(name);
  }

  /** Returns {@code name} up to and including its last dot. */
  private static String getParent(String name) {
    return name.substring(0, name.lastIndexOf('.') + 1);
  }
}
