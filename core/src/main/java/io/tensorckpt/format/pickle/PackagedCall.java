package io.tensorckpt.format.pickle;

import java.io.IOException;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A persistent id of {@code torch.package}: {@code ("reduce_package", [id,] function, arguments)}.
 *
 * @param script the number of a TorchScript module, if the call would load one
 */
public record PackagedCall(PickleNode call, @Nullable String script) {
  /** Returns null if {@code id} is another kind of persistent id. */
  public static @Nullable PackagedCall find(Object id) throws IOException {
    List<Object> parts = PickleValues.asSequence(id);
    if (!(parts.size() > 2
        && parts.get(0) instanceof PickleString tag
        && tag.contentEquals("reduce_package"))) {
      return null;
    }
    List<Object> arguments = PickleValues.asSequence(parts.get(parts.size() - 1));
    PickleNode call = new PickleNode(PickleNode.Kind.CALL, parts.get(parts.size() - 2), arguments);
    boolean isScript = call.getCalleeName().equals("torch.jit._script.unpackage_script_module");
    return new PackagedCall(call, isScript ? PickleValues.asString(call.getArgument(0)) : null);
  }
}
