package io.tensorckpt.format.pickle;

import io.tensorckpt.codec.Overflow;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.source.InlineSource;
import io.tensorckpt.source.converted.MappedSource;
import io.tensorckpt.source.descriptor.ConvertedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.IdentityHashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** Interprets the pickled calls that reconstruct torch tensors. */
public final class TorchTensors {
  private static final String REBUILD = "torch._utils._rebuild_";

  /** Wrapper calls nest two or three levels deep in real files. */
  private static final int MAX_NESTING = 6;

  private final PickleSession pickles;
  private final IdentityHashMap<Object, TorchStorage> embeddedStorages = new IdentityHashMap<>();
  private int nesting;

  public TorchTensors(PickleSession pickles) {
    this.pickles = pickles;
  }

  /** Returns {@code value} as a dense tensor, or null if it is not one. */
  public @Nullable UnnamedTensor find(Object value) throws IOException {
    if (value instanceof UnnamedTensor dense) {
      return dense;
    } else if (value instanceof TorchStorage storage) {
      return storage.toTensor();
    } else if (!(value instanceof PickleNode)) {
      return null;
    }
    if (++nesting > MAX_NESTING) {
      throw new InvalidDataException(
          "the pickle is damaged: tensor constructors are nested more than %d levels deep",
          MAX_NESTING);
    }
    UnnamedTensor dense = rebuild((PickleNode) value);
    nesting--;
    return dense;
  }

  UnnamedTensor require(Object value) throws IOException {
    UnnamedTensor dense = find(value);
    if (dense == null) {
      throw new InvalidDataException("the pickle is damaged: a tensor was expected");
    }
    return dense;
  }

  private @Nullable UnnamedTensor rebuild(PickleNode call) throws IOException {
    return switch (call.getCalleeName()) {
      case REBUILD + "tensor", REBUILD + "tensor_v2" ->
          applyNegAndConj(createView(call, null), call, 6);
      case REBUILD + "tensor_v3" ->
          applyNegAndConj(createView(call, TorchType.of(call.getArgument(6))), call, 7);
      case REBUILD + "parameter", REBUILD + "parameter_with_state" -> find(call.getArgument(0));
      case "torch._tensor._rebuild_from_type", "torch._tensor._rebuild_from_type_v2" ->
          find(unwrapSubclass(call));
      case REBUILD + "sparse_tensor", REBUILD + "sparse_csr_tensor" ->
          TorchSparse.toDense(this, call, pickles);
      case REBUILD + "device_tensor_from_numpy",
          REBUILD + "device_tensor_from_cpu_tensor",
          REBUILD + "xla_tensor" -> {
        UnnamedTensor stored = require(call.getArgument(0));
        DType dtype = TorchType.of(call.getArgument(1));
        yield dtype == stored.dtype()
            ? stored
            : new UnnamedTensor(
                dtype,
                stored.shape(),
                new ConvertedSource(
                    stored.data(), stored.dtype(), dtype, stored.shape().numel(), Overflow.ALLOW));
      }
      case REBUILD + "meta_tensor_no_storage" ->
          throw new InvalidDataException(
              "it is a meta tensor of shape %s, which was saved without values",
              PickleValues.asShape(call.getArgument(1)));
      case "torch.nn.parameter.UninitializedParameter", "torch.nn.parameter.UninitializedBuffer" ->
          throw new InvalidDataException(
              "it is a %s, which was saved without values: its lazy module had not run",
              call.getCalleeName());
      case "torch.storage._load_from_bytes" -> resolveStorage(call).toTensor();
      default -> NumpyArrays.find(call, pickles);
    };
  }

  /** Returns the class name if {@code value} is a tensor subclass, or else null. */
  public static @Nullable String findSubclassName(Object value) throws IOException {
    return value instanceof PickleNode call
            && call.getCalleeName().startsWith("torch._tensor._rebuild_from_type")
        ? ScalarFormatter.formatKey(call.getArgument(1), 0)
        : null;
  }

  /** Returns the call that builds the tensor inside a subclass. */
  static PickleNode unwrapSubclass(PickleNode fromType) {
    return new PickleNode(
        PickleNode.Kind.CALL,
        fromType.getArgument(0),
        PickleNode.from(fromType.getArgument(2)).arguments);
  }

  private UnnamedTensor createView(PickleNode call, @Nullable DType dtype) throws IOException {
    TorchStorage storage = resolveStorage(call.getArgument(0));
    return storage.createView(
        dtype == null ? storage.dtype() : dtype,
        PickleValues.asLong(call.getArgument(1)),
        PickleValues.asShape(call.getArgument(2)),
        PickleValues.asLongArray(call.getArgument(3)));
  }

  private static UnnamedTensor applyNegAndConj(UnnamedTensor stored, PickleNode call, int index) {
    if (index >= call.arguments.size() || !(call.getArgument(index) instanceof PickleNode flags)) {
      return stored;
    }
    boolean neg = PickleValues.isTrue(flags.find("neg"));
    boolean conj = PickleValues.isTrue(flags.find("conj"));
    ByteSource data =
        new MappedSource(stored.data(), new Negation(stored.dtype(), neg, neg != conj));
    return neg || conj ? new UnnamedTensor(stored.dtype(), stored.shape(), data) : stored;
  }

  private TorchStorage resolveStorage(Object value) throws IOException {
    if (!(value instanceof PickleNode call
        && call.getCalleeName().equals("torch.storage._load_from_bytes"))) {
      return PickleValues.cast(TorchStorage.class, value, "a storage");
    }
    TorchStorage storage = embeddedStorages.get(call);
    if (storage == null) {
      storage =
          PickleValues.cast(TorchStorage.class, pickles.readEmbeddedPickle(call), "a storage");
      embeddedStorages.put(call, storage);
    }
    return storage;
  }

  /** Returns a quantized tensor's integers, scales and zero points, by name suffix. */
  Map<String, UnnamedTensor> readQuantizedTensor(PickleNode call) throws IOException {
    UnnamedTensor integers = readQuantizedIntegers(call);
    List<Object> scheme = PickleValues.asSequence(call.getArgument(4));
    Map<String, UnnamedTensor> parts = new LinkedHashMap<>();
    parts.put("", integers);
    for (int i = 1; i <= 2; i++) {
      UnnamedTensor part = readQuantizationParameter(PickleValues.getItem(scheme, i));
      if (scheme.size() > 3) {
        Shape shape = integers.shape().toChannelShape(PickleValues.asLong(scheme.get(3)));
        part = new UnnamedTensor(part.dtype(), shape, part.data());
      }
      parts.put(i == 1 ? ".q_scale" : ".q_zero_point", part);
    }
    return parts;
  }

  /** The shape of packed integers is in values, unlike float4's. Strided views are unsupported. */
  private UnnamedTensor readQuantizedIntegers(PickleNode call) throws IOException {
    TorchStorage storage = resolveStorage(call.getArgument(0));
    DType dtype = storage.dtype();
    if (dtype.unitElements() == 1) {
      return createView(call, null);
    }
    Shape shape = PickleValues.asShape(call.getArgument(2));
    if (PickleValues.asLong(call.getArgument(1)) != 0
        || !Arrays.equals(shape.strides(), PickleValues.asLongArray(call.getArgument(3)))) {
      throw InvalidDataException.unsupported(
          "a strided view of packed %s integers is unsupported", dtype);
    }
    return new UnnamedTensor(
        dtype, shape, storage.bytes().get().slice(0, dtype.byteCount(shape.numel())));
  }

  private UnnamedTensor readQuantizationParameter(Object value) throws IOException {
    if (value instanceof PickleNode call && call.kind == PickleNode.Kind.CALL) {
      return require(call);
    }
    List<Object> numbers = value instanceof PickleNode list ? list.items() : List.of(value);
    boolean isFloating = numbers.stream().anyMatch(Double.class::isInstance);
    List<ByteSource> data = new ArrayList<>();
    for (Object item : numbers) {
      Number number = PickleValues.cast(Number.class, item, "a number");
      pickles.reserveHeap(4 * Long.BYTES);
      data.add(
          InlineSource.of(
              isFloating ? Double.doubleToLongBits(number.doubleValue()) : number.longValue()));
    }
    Shape shape = value instanceof PickleNode ? Shape.of(numbers.size()) : Shape.of();
    return new UnnamedTensor(
        isFloating ? DType.FLOAT64 : DType.INT64, shape, ConcatenatedSource.of(data));
  }
}
