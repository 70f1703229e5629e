package io.tensorckpt.format.pickle;

import java.io.IOException;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** Enumerates a node's children and their keys. */
record ChildEnumerator(TorchTensors tensors, Visitor visitor) {
  private static final List<String> MODULE_PARTS = List.of("_parameters", "_buffers", "_modules");

  interface Visitor {
    /** If {@code key} is null, {@code value} takes its parent's path. */
    void visit(@Nullable String key, Object value) throws IOException;
  }

  void visitChildren(PickleNode node) throws IOException {
    Object objects = NumpyArrays.findObjectItems(node);
    if (objects != null) {
      visitor.visit(null, objects);
      UnnamedTensor mask = NumpyArrays.findMask(node);
      if (mask != null) {
        visitor.visit(NumpyArrays.MASK_KEY, mask);
      }
    } else if (PaddleSave.isStateDict(node)) {
      for (Map.Entry<String, Object> entry : PaddleSave.readEntries(node, tensors).entrySet()) {
        visitor.visit(entry.getKey(), entry.getValue());
      }
    } else if (node.kind == PickleNode.Kind.CALL && isModule(node)) {
      visitModule(node);
    } else {
      if (node.kind == PickleNode.Kind.CALL) {
        visitArguments(node);
      }
      visitItems(node.items());
      visitEntries(node);
      visitState(node.state);
    }
  }

  private void visitArguments(PickleNode call) throws IOException {
    switch (call.getCalleeName()) {
      case "collections.OrderedDict", "collections.Counter", "builtins.dict" -> {
        for (Object argument : call.arguments) {
          visitPairs(argument);
        }
      }
      case "builtins.set",
          "builtins.frozenset",
          "builtins.list",
          "builtins.tuple",
          "collections.deque",
          "torch.Size",
          "torch._utils._rebuild_parameter",
          "torch._utils._rebuild_parameter_with_state",
          "torch.jit._pickle.build_intlist",
          "torch.jit._pickle.build_tensorlist",
          "torch.jit._pickle.build_doublelist",
          "torch.jit._pickle.build_boollist",
          "torch.jit._pickle.restore_type_tag" -> {
        if (!call.arguments.isEmpty()) {
          visitor.visit(null, call.getArgument(0));
        }
      }
      case "torch._tensor._rebuild_from_type", "torch._tensor._rebuild_from_type_v2" -> {
        PickleNode wrapped = TorchTensors.unwrapSubclass(call);
        if (!wrapped.getCalleeName().equals("torch._utils._rebuild_wrapper_subclass")) {
          visitor.visit(null, wrapped);
        }
        visitState(call.getArgument(3));
      }
      case "torch._dynamo.eval_frame.OptimizedModule" ->
          visitor.visit("_orig_mod", call.getArgument(0));
      case "torch.fx.graph_module.reduce_graph_module",
          "torch.fx.graph_module.reduce_package_graph_module" ->
          visitModule(PickleNode.from(call.getArgument(0)));
      case "copyreg._reconstructor" -> visitState(call.getArgument(2));
      case "collections.defaultdict", "numpy.dtype" -> {}
      default -> visitItems(call.arguments);
    }
  }

  /** Python 2 pickled an OrderedDict's entries as a list of pairs. */
  private void visitPairs(Object argument) throws IOException {
    if (!(argument instanceof PickleNode list) || list.items().isEmpty()) {
      visitor.visit(null, argument);
      return;
    }
    for (int i = 0; i < list.items().size(); i++) {
      List<Object> pair = PickleValues.asSequence(list.items().get(i));
      visitor.visit(
          ScalarFormatter.formatKey(PickleValues.getItem(pair, 0), i),
          PickleValues.getItem(pair, 1));
    }
  }

  private void visitItems(List<Object> items) throws IOException {
    for (int i = 0; i < items.size(); i++) {
      visitor.visit(Integer.toString(i), items.get(i));
    }
  }

  private void visitEntries(PickleNode dict) throws IOException {
    for (int i = 0; i < dict.entryCount(); i++) {
      visitor.visit(ScalarFormatter.formatKey(dict.key(i), i), dict.value(i));
    }
  }

  private void visitState(Object state) throws IOException {
    if (state instanceof PickleNode pair
        && pair.kind == PickleNode.Kind.TUPLE
        && pair.arguments.size() == 2
        && (isDict(pair.getArgument(0)) || pair.getArgument(0) instanceof PickleNode.None)
        && isDict(pair.getArgument(1))) {
      visitState(pair.getArgument(0));
      visitState(pair.getArgument(1));
    } else if (!(state instanceof PickleNode.None) && !isVersionTable(state)) {
      visitor.visit(null, state);
    }
  }

  /**
   * Detects a state dict's {@code _metadata} attribute, which holds a format version per module.
   */
  private static boolean isVersionTable(Object state) {
    return state instanceof PickleNode dict
        && dict.entryCount() == 1
        && dict.find("_metadata") instanceof PickleNode table
        && table.find("") != null;
  }

  private static boolean isDict(Object value) {
    return value instanceof PickleNode node && node.kind == PickleNode.Kind.DICT;
  }

  private static boolean isModule(PickleNode object) {
    return MODULE_PARTS.stream().allMatch(part -> object.find(part) instanceof PickleNode);
  }

  /** Visits the entries that the module's {@code state_dict()} would return. */
  private void visitModule(PickleNode module) throws IOException {
    Set<String> nonPersistentBuffers = new HashSet<>();
    if (module.find("_non_persistent_buffers_set") instanceof PickleNode set) {
      boolean isCall = set.kind == PickleNode.Kind.CALL && !set.arguments.isEmpty();
      for (Object name : PickleValues.asSequence(isCall ? set.getArgument(0) : set)) {
        nonPersistentBuffers.add(PickleValues.asString(name));
      }
    }
    for (String part : MODULE_PARTS) {
      ChildEnumerator members =
          new ChildEnumerator(
              tensors,
              (key, value) -> {
                boolean isExcluded = part.equals("_buffers") && nonPersistentBuffers.contains(key);
                if (!isExcluded && !(value instanceof PickleNode.None)) {
                  visitor.visit(key, value);
                }
              });
      PickleNode dict = PickleNode.from(module.get(part));
      members.visitArguments(dict);
      members.visitEntries(dict);
    }
    visitPackedWeights(module.state instanceof PickleNode attributes ? attributes : module);
  }

  /** A quantized layer stores its weights in a ScriptObject attribute instead of parameters. */
  private void visitPackedWeights(PickleNode attributes) throws IOException {
    for (int i = 0; i < attributes.entryCount(); i++) {
      if (attributes.value(i) instanceof PickleNode value
          && value.getCalleeName().equals("torch.ScriptObject")) {
        visitor.visit(ScalarFormatter.formatKey(attributes.key(i), i), value);
      }
    }
  }
}
