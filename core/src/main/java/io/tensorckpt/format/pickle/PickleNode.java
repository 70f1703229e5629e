package io.tensorckpt.format.pickle;

import io.tensorckpt.tensor.InvalidDataException;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A container in a pickle, or a call that is recorded but not executed. The other values are {@link
 * PickleString}, {@link Global}, {@link None}, {@link TorchStorage}, {@link UnnamedTensor} and
 * boxed numbers. Nodes can form cycles, so they compare by identity.
 */
public final class PickleNode {
  enum Kind {
    TUPLE,
    LIST,
    DICT,
    CALL
  }

  enum None {
    NONE
  }

  final Kind kind;
  final Object callable;

  /** A tuple's items, or a call's arguments. */
  final List<Object> arguments;

  Object state = None.NONE;
  PickleTraverser.VisitState visitState = PickleTraverser.VisitState.VISITABLE;

  private List<Object> items = List.of();
  private List<Object> keysAndValues = List.of();

  PickleNode(Kind kind, Object callable, List<Object> arguments) {
    this.kind = kind;
    this.callable = callable;
    this.arguments = arguments;
  }

  static PickleNode of(Kind kind) {
    return new PickleNode(kind, None.NONE, List.of());
  }

  static PickleNode tuple(List<Object> items) {
    return new PickleNode(Kind.TUPLE, None.NONE, List.copyOf(items));
  }

  /** Casts {@code value} to a node, or reports a corrupt pickle. */
  public static PickleNode from(Object value) {
    return PickleValues.cast(PickleNode.class, value, "a container");
  }

  /** Returns the qualified name of the callable, or "" if it is not a global. */
  String getCalleeName() {
    return callable instanceof Global global ? global.getNormalizedName() : "";
  }

  public Object state() {
    return state;
  }

  /** Returns a tuple's elements, or the items appended to any other node. */
  public List<Object> items() {
    return kind == Kind.TUPLE ? arguments : items;
  }

  public int entryCount() {
    return keysAndValues.size() / 2;
  }

  public Object key(int entry) {
    return keysAndValues.get(2 * entry);
  }

  public Object value(int entry) {
    return keysAndValues.get(2 * entry + 1);
  }

  /** Returns the dict value for {@code name}, or else the attribute of that name, or else null. */
  public @Nullable Object find(String name) {
    Object value = findEntry(name);
    return value == null && state instanceof PickleNode attributes
        ? attributes.findEntry(name)
        : value;
  }

  private @Nullable Object findEntry(String name) {
    for (int i = 0; i < entryCount(); i++) {
      if (key(i) instanceof PickleString text && text.contentEquals(name)) {
        return value(i);
      }
    }
    return null;
  }

  public Object get(String name) {
    Object value = find(name);
    if (value == null) {
      throw new InvalidDataException("the pickle is damaged: '%s' is missing from an object", name);
    }
    return value;
  }

  Object getArgument(int index) {
    return PickleValues.getItem(arguments, index);
  }

  PickleNode append(List<Object> additions) {
    items = appendAll(items, additions);
    return this;
  }

  PickleNode put(List<Object> moreKeysAndValues) {
    if (moreKeysAndValues.size() % 2 != 0) {
      throw new InvalidDataException("the pickle is damaged: a key has no value");
    }
    keysAndValues = appendAll(keysAndValues, moreKeysAndValues);
    return this;
  }

  private static List<Object> appendAll(List<Object> list, List<Object> additions) {
    if (list.isEmpty()) {
      return new ArrayList<>(additions);
    }
    list.addAll(additions);
    return list;
  }
}
