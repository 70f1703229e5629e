package io.tensorckpt.spark.function;

import io.tensorckpt.kernel.ConstantOperand;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.tensor.TensorType;
import java.lang.ref.WeakReference;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Objects;
import java.util.WeakHashMap;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The bytes of a tensor that many rows share, held once in the JVM under their SHA-256. Rows carry
 * that digest as a <em>handle</em>, which is valid while the instance is strongly reachable.
 */
public final class InternedBytes {
  private static final int HANDLE_LENGTH = 64;

  /** Each key is the {@link #digest} of its value, so both are collected together. */
  private static final Map<String, WeakReference<InternedBytes>> INSTANCES = new WeakHashMap<>();

  /** A type of its own, so that it equals no other kind of constant's key. */
  private record ContentKey(String digest) {}

  private final String digest;
  private final byte[] data;

  private InternedBytes(String digest, byte[] data) {
    this.digest = digest;
    this.data = data;
  }

  /**
   * @param digest the hexadecimal SHA-256 of the bytes
   * @param reader called only if the JVM does not hold these bytes yet
   */
  public static synchronized InternedBytes intern(String digest, Supplier<byte[]> reader) {
    InternedBytes bytes = findInstance(digest);
    if (bytes == null) {
      bytes = new InternedBytes(digest, reader.get());
      INSTANCES.remove(digest);
      INSTANCES.put(bytes.digest, new WeakReference<>(bytes));
    }
    return bytes;
  }

  public byte[] toHandle() {
    return digest.getBytes(StandardCharsets.US_ASCII);
  }

  /** The other kind of payload, a serialized descriptor, is always longer. */
  static boolean isHandle(byte[] payload) {
    return payload.length == HANDLE_LENGTH;
  }

  /** Throws if the bytes of {@code handle} do not have the length of {@code type}. */
  static ConstantOperand toConstant(byte[] handle, TensorType type) {
    String digest = new String(handle, StandardCharsets.US_ASCII);
    InternedBytes bytes =
        Objects.requireNonNull(findInstance(digest), "no interned tensor has the digest " + digest);
    Tensor tensor = new Tensor(type.dtype(), type.shape(), bytes.data);
    return new ConstantOperand(new ContentKey(digest), type, action -> action.apply(tensor));
  }

  private static synchronized @Nullable InternedBytes findInstance(String digest) {
    WeakReference<InternedBytes> reference = INSTANCES.get(digest);
    return reference == null ? null : reference.get();
  }
}
