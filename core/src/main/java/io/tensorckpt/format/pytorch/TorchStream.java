package io.tensorckpt.format.pytorch;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.pickle.PickleSession;
import io.tensorckpt.format.pickle.PickleTraverser;
import io.tensorckpt.format.pickle.TorchStorage;
import io.tensorckpt.format.zip.LocalHeader;
import io.tensorckpt.format.zip.ZipLocalHeaderScanner;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * Visits the tensors of a {@code torch.save} archive in one forward pass, without its directory. It
 * omits the views of a part of a storage, and all but the first tensor of a shared one.
 *
 * @param <S> the result of reading a tensor
 */
public final class TorchStream<S> implements ZipLocalHeaderScanner.MemberVisitor {
  /** A storage whose member has not been reached. */
  private record PendingStorage(String memberName, long length) implements ByteSource {
    @Override
    public void read(ReadSession session, long position, ByteBuffer destination) {
      throw InvalidDataException.unsupported("the pickle depends on the storage '%s'", memberName);
    }

    @Override
    public List<ByteSource> sources() {
      return List.of();
    }
  }

  private final HeaderContext context;
  private final Function<TensorDescriptor, S> reader;
  private final BiConsumer<TensorDescriptor, S> results;
  private final Map<String, Long> sizesByMember = new HashMap<>();
  private final Map<String, TensorDescriptor> tensorsByMember = new HashMap<>();

  /**
   * @param results receives what {@code reader} returned, and the tensor with the source that
   *     {@link PytorchFormat} gives it if the zip directory agrees with the local headers
   */
  public TorchStream(
      HeaderContext context,
      Function<TensorDescriptor, S> reader,
      BiConsumer<TensorDescriptor, S> results) {
    this.context = context;
    this.reader = reader;
    this.results = results;
  }

  public static boolean matchesSignature(HeaderContext context) throws IOException {
    return LocalHeader.findMemberName(context.readHead())
        .filter(TorchZip::isRootPickle)
        .isPresent();
  }

  public void visitTensors() throws IOException {
    ZipLocalHeaderScanner.forEachMember(context.session(), context.bytes(), this);
  }

  @Override
  public @Nullable Long findSize(String name) {
    return sizesByMember.get(name);
  }

  @Override
  public Consumer<ByteSource> visitMember(String name, ByteSource content) throws IOException {
    if (TorchZip.isRootPickle(name) && sizesByMember.isEmpty()) {
      readPickle(content, name.substring(0, name.length() - TorchZip.DATA.length()) + "data/");
    }
    TensorDescriptor tensor = tensorsByMember.remove(name);
    if (tensor == null || tensor.data().length() != content.length()) {
      return source -> {};
    }
    S result = reader.apply(tensor.withData(tensor.dtype(), tensor.shape(), content));
    return source ->
        results.accept(tensor.withData(tensor.dtype(), tensor.shape(), source), result);
  }

  private void readPickle(ByteSource pickle, String storageDirectory) throws IOException {
    try (PickleSession pickles = new PickleSession(context)) {
      Object root =
          pickles
              .open(pickle)
              .readPickle(persistentId -> {
                TorchStorage.Id id = TorchStorage.Id.of(persistentId);
                PendingStorage storage =
                    new PendingStorage(storageDirectory + id.key(), id.byteCount());
                sizesByMember.put(storage.memberName, storage.length);
                return new TorchStorage(id.dtype(), false, () -> storage);
              });
      new PickleTraverser(context, pickles).add(null, root);
    }
    for (TensorDescriptor tensor : context.output().build().tensors()) {
      if (tensor.data() instanceof PendingStorage storage) {
        tensorsByMember.putIfAbsent(storage.memberName, tensor);
      }
    }
  }
}
