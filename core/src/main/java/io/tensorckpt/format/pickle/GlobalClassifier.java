package io.tensorckpt.format.pickle;

import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Pattern;

/** Classifies the qualified names that a pickle imports. */
public final class GlobalClassifier {
  static final String LOAD_FROM_BYTES = "torch.storage._load_from_bytes";

  /** Paddle saves a static tensor as {@code eval("data", {"data": array})}, which is harmless. */
  private static final String EVAL = "builtins.eval";

  /** The functions that take an object and the name of its attribute. */
  private static final Set<String> GETATTR_FUNCTIONS =
      Set.of("builtins.getattr", "dill._dill._get_attr");

  /** The functions that take only the name of an attribute. */
  private static final Pattern GETTER_FACTORY =
      Pattern.compile("_?operator\\.(attrgetter|methodcaller)");

  /** The constructors of tensors, arrays, containers and scalars. */
  private static final Pattern DATA_CONSTRUCTOR =
      Pattern.compile(
          String.join(
              "|",
              "torch\\.(_utils\\._rebuild_\\w+|_tensor\\._rebuild_from_type(_v2)?|(cuda\\.)?\\w+(Storage|Tensor))",
              "torch\\.(Size|Tensor|device|strided|sparse_\\w+|per_(tensor|channel)_\\w+|\\w+_format|channels_last(_3d)?)",
              "torch\\.(bool|(b?float|complex|q?u?int|bits)\\d\\w*|nn\\.parameter\\.(Parameter|Buffer))",
              "torch\\.(serialization\\._get_layout|storage\\.(_load_from_bytes|(T|Unt)ypedStorage))",
              "torch\\.(torch_version\\.TorchVersion|jit\\._pickle\\.(build_\\w+|restore_type_tag))",
              "torch\\.distributed\\.checkpoint\\.(metadata\\.[A-Z_]\\w+|filesystem\\._StorageInfo)",
              "numpy\\.(ndarray|dtype|dtypes\\.\\w+DType|_core\\.(multiarray\\.(_reconstruct|scalar)|numeric\\._frombuffer))",
              "collections\\.(OrderedDict|defaultdict|deque|Counter)",
              "builtins\\.(set|frozenset|list|tuple|dict|bytes|bytearray|str|unicode|int|long|float|complex|bool|slice|x?range|object)",
              "datetime\\.(date|time|datetime|timedelta|timezone)",
              "pathlib\\.(_local\\.)?(Pure)?(Posix|Windows)?Path",
              "_codecs\\.encode|copyreg\\._reconstructor|argparse\\.Namespace|types\\.SimpleNamespace"));

  /** Modules that start processes, evaluate text, import by name, or reach files or the network. */
  private static final Set<String> UNSAFE_MODULES =
      Set.of(
          ("os posix nt sys subprocess _posixsubprocess _winapi popen2 pty shutil socket _socket"
                  + " ssl runpy importlib _frozen_importlib _frozen_importlib_external imp _imp pkgutil zipimport"
                  + " codeop marshal pickle _pickle cPickle shelve ctypes _ctypes cffi pdb bdb"
                  + " cProfile timeit doctest pydoc webbrowser antigravity pip ensurepip venv distutils"
                  + " setuptools idlelib lib2to3 asyncio _thread requests httplib urllib2"
                  + " httpx aiohttp ftplib smtplib telnetlib _osx_support _aix_support _pyrepl IPython")
              .split(" ", -1));

  /** The plain data types and helpers of those modules. */
  private static final Pattern HARMLESS_MEMBER =
      Pattern.compile(
          "(os|posix|nt)\\.(\\w+_result|terminal_size|PathLike|_Environ|path\\.join)"
              + "|sys\\.version_info|subprocess\\.CompletedProcess|distutils\\.version\\.\\w+Version");

  private static final Pattern UNSAFE_FUNCTION =
      Pattern.compile(
          String.join(
              "|",
              "builtins\\.(eval|exec|execfile|compile|apply|open|file|input|breakpoint|help|globals|locals|vars)",
              "_?io\\.(open|open_code|FileIO)|codecs\\.open|logging\\.config\\..*|types\\.(CodeType|FunctionType)",
              "(urllib\\.request|http\\.client)\\..*|urllib\\.url(open|retrieve)|platform\\.popen|uuid\\._(get_command_stdout|popen)",
              "multiprocessing\\.(util\\.spawnv_passfds|(spawn|popen_\\w+)\\..*)|mailcap\\.findmatch|typing\\.(get_type_hints|_eval_type)",
              // A user's own package may have one of these names.
              "code\\.(Interactive.*|interact)|profile\\.(Profile.*|run|runctx)|trace\\.Trace.*",
              "dill\\._dill\\._import_module|.*cloudpickle.*\\.subimport|torch\\._utils\\._import_dotted_name",
              "multiprocessing\\..*ForkingPickler\\.loads|dataclasses\\._create_fn|typing\\.ForwardRef\\._evaluate",
              "torch\\.(fx\\.graph_module\\.reduce_graph_module|_dynamo\\.guards\\.GuardBuilder\\.get)",
              "torch\\.utils\\.(_config_module\\.ConfigModule\\.load_config|data\\.datapipes\\.utils\\.decoder\\.basichandlers)",
              "(.*\\.)?(dill|cloudpickle|joblib|torch|numpy|np|pandas|pd|yaml)\\.(.*\\.)?(loads?|_legacy_load|_load|read_pickle|unsafe_load|eval)",
              "dill\\._dill\\._(create_(code|function|filehandle)|eval_repr)|.*cloudpickle.*\\.(_make_(skel_)?func(tion)?|_builtin_type)",
              "torch\\.(hub\\..*|utils\\.(collect_env|bottleneck|cpp_extension)\\..*|ops\\.load_library|_inductor\\.codecache\\..*)",
              "torch\\.(jit\\.unsupported_tensor_ops\\.execWrapper|fx\\..*\\.(_exec_with_source|evaluate_guards_expression))",
              "numpy\\.(testing\\..*runstring|f2py\\..*|distutils\\..*|ctypeslib\\.load_library)|sympy\\.(.*\\.)?(sympify|parse_expr|lambdify)"));

  /** An attribute that leads from any object to code or to its namespace. */
  private static final Pattern UNSAFE_ATTRIBUTE =
      Pattern.compile(
          "__(globals|builtins|import|subclasses|code|loader|self|dict|getattribute|base|bases|mro)__"
              + "|exec|system|popen|Popen|write_(text|bytes)");

  private GlobalClassifier() {}

  /** Returns whether calling {@code name} only builds data, unless its arguments are reported. */
  static boolean isDataConstructor(String name) {
    return name.equals(EVAL) || DATA_CONSTRUCTOR.matcher(name).matches();
  }

  /** Returns whether the arguments of a call of {@code name} decide if it is unsafe. */
  static boolean dependsOnArguments(String name) {
    return name.equals(LOAD_FROM_BYTES)
        || name.equals(EVAL)
        || GETATTR_FUNCTIONS.contains(name)
        || GETTER_FACTORY.matcher(name).matches();
  }

  /**
   * Returns whether a pickle can run a command or evaluate code by calling {@code name}.
   *
   * @param name a qualified name, or the description of an unsafe call: {@code NAME(ARGUMENT)}
   */
  public static boolean isUnsafe(String name) {
    if (name.endsWith(")")) {
      return true;
    } else if (HARMLESS_MEMBER.matcher(name).matches()) {
      return false;
    }
    String[] segments = name.split("\\.", -1);
    // Since protocol 4 a name may be a path of attributes, as in torch.serialization.os.system.
    for (int i = 1; i < segments.length; i++) {
      if ((UNSAFE_ATTRIBUTE.matcher(segments[i]).matches()
              && (i == segments.length - 1 || segments[i].startsWith("__")))
          || segments[i].matches("_?os|_?sys|subprocess|pickle|importlib|shutil|builtins")) {
        return true;
      }
    }
    return UNSAFE_MODULES.contains(segments[0]) || UNSAFE_FUNCTION.matcher(name).matches();
  }

  /**
   * Describes a call that evaluates text or looks up an attribute, unless the text is a literal and
   * harmless, as for a bound method. {@link #isUnsafe} accepts the description.
   */
  static Optional<String> findUnsafeCall(PickleNode call) {
    String callee = call.getCalleeName();
    int index = GETATTR_FUNCTIONS.contains(callee) ? 1 : 0;
    String literal =
        index < call.arguments.size() && call.arguments.get(index) instanceof PickleString text
            ? text.cachedValue()
            : null;
    if (callee.equals(EVAL)) {
      return "data".equals(literal) ? Optional.empty() : Optional.of(EVAL);
    }
    boolean isUnsafe = literal == null || isUnsafe("object." + literal) || literal.equals("eval");
    return isUnsafe
        ? Optional.of(callee + "(" + Objects.requireNonNullElse(literal, "a computed name") + ")")
        : Optional.empty();
  }
}
