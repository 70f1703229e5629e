package io.tensorckpt.format.pickle;

/** The name of a Python class or function. It is only compared, never resolved. */
record Global(String module, String name) {
  /** Returns the qualified name, with the module aliases of Python 2 and NumPy 1 normalized. */
  String getNormalizedName() {
    String current =
        switch (module) {
          case "__builtin__" -> "builtins";
          case "copy_reg" -> "copyreg";
          case "numpy.core.multiarray" -> "numpy._core.multiarray";
          case "numpy.core.numeric" -> "numpy._core.numeric";
          case "commands" -> "subprocess";
          case "StringIO", "cStringIO" -> "io";
          default -> module;
        };
    // The method __call__ of a function is that function.
    return current + "." + name.replace(".__call__", "");
  }

  @Override
  public String toString() {
    return module + "." + name;
  }
}
