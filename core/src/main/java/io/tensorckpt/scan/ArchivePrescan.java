package io.tensorckpt.scan;

import io.tensorckpt.aggregate.StatsAggregator;
import io.tensorckpt.aggregate.StatsRequest;
import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.archive.MemberScanner;
import io.tensorckpt.format.gguf.GgufFormat;
import io.tensorckpt.format.pytorch.TorchStream;
import io.tensorckpt.format.safetensors.SafetensorsFormat;
import io.tensorckpt.io.ArchiveMember;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.FileSource;
import io.tensorckpt.source.HeaderPrefixedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.IOException;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import org.jspecify.annotations.Nullable;

/**
 * Computes an audit's statistics and digests while a compressed archive is listed. It covers the
 * formats whose header precedes the values. A result is used only for a tensor whose planned source
 * is the very range that was read; any other tensor is read again by a task.
 */
public final class ArchivePrescan implements MemberScanner {
  private static final List<FormatReader> FORMATS =
      List.of(new SafetensorsFormat(), new GgufFormat());

  /** In a smaller local archive, a digest that may not be needed would compete with the JIT. */
  private static final long MIN_HASHED_LOCAL_BYTES = 512 << 20;

  /** Bounds the memory of the states. */
  private static final int MAX_STATES = 1 << 16;

  /** Bounds the memory of the row samples, since many remote archives are listed at a time. */
  private static final Semaphore SAMPLE_PERMITS = new Semaphore(Threads.CORE_COUNT);

  private final StatsRequest request;
  private final ReadOptions options;
  private final Map<Object, StatsAggregator.State> statesByKey = new ConcurrentHashMap<>();
  private final Map<Object, String> sha256ByKey = new ConcurrentHashMap<>();
  private final Set<ArchiveMember> verifiedStreams = ConcurrentHashMap.newKeySet();

  private ArchivePrescan(StatsRequest request, ReadOptions options) {
    this.request = request;
    this.options = options;
  }

  /**
   * Scans the archives that {@code finder} opens from now on. Returns null if another scan does.
   */
  static @Nullable ArchivePrescan install(CheckpointFinder finder, StatsRequest request) {
    ArchivePrescan prescan = new ArchivePrescan(request, finder.getOptions());
    return prescan.equals(finder.getConfigs().getOrParse("", MemberScanner.class, () -> prescan))
        ? prescan
        : null;
  }

  /** Returns the result of {@code request} if it was computed while its file was listed. */
  public static Optional<DigestScan.Result> findResult(
      CheckpointFinder finder, DigestScan.Request request) {
    StoredFile file = request.file();
    String sha256 =
        finder.getConfigs().findParsed("", MemberScanner.class) instanceof ArchivePrescan prescan
                && (file.member() == null || prescan.isVerified(file))
            ? prescan.sha256ByKey.get(getFileKey(file))
            : null;
    return sha256 == null
        ? Optional.empty()
        : FileHasher.compareSha256(request.expectedDigests(), sha256)
            .map(mismatches -> new DigestScan.Result(file.path(), mismatches, null));
  }

  StatsAggregator.@Nullable State findState(TensorDescriptor tensor) {
    return !statesByKey.isEmpty() && isVerified(tensor.file())
        ? statesByKey.get(getStateKey(tensor))
        : null;
  }

  private boolean isVerified(StoredFile file) {
    ArchiveMember stream = findStream(file);
    return stream != null && verifiedStreams.contains(stream);
  }

  /** Returns the compressed stream that is {@code file} or that directly holds it, or null. */
  private static @Nullable ArchiveMember findStream(StoredFile file) {
    ArchiveMember member = file.member();
    return member == null || member.isCompressed() ? member : member.range().file().member();
  }

  /** Returns a key that does not depend on the provisional length of a gzip file's content. */
  private static Object getFileKey(StoredFile file) {
    ArchiveMember member = file.member();
    if (member == null || member.isCompressed()) {
      return member == null ? file : member;
    }
    return List.of(getFileKey(member.range().file()), member.range().offset(), file.length());
  }

  private static Object getSourceKey(ByteSource source) {
    if (source instanceof HeaderPrefixedSource prefixed) {
      return List.of(getSourceKey(prefixed.container()), prefixed.opener(), prefixed.length());
    }
    return source instanceof FileSource range
        ? List.of(getFileKey(range.file()), range.offset(), range.length())
        : source;
  }

  private Object getStateKey(TensorDescriptor tensor) {
    return List.of(
        getSourceKey(tensor.data()), new StatsAggregator(tensor, request).getLayoutKey());
  }

  @Override
  public void markVerified(ArchiveMember stream) {
    verifiedStreams.add(stream);
  }

  @Override
  public void scanArchive(StoredFile archive, ReadSession input, Threads.IoRunnable pass)
      throws IOException {
    // A local archive is hashed by a task if it has a digest, since this would delay the decoder.
    runHashed(archive, !archive.isLocal() && archive.member() == null, input, pass);
  }

  @Override
  public void scanMember(StoredFile member, ReadSession session) {
    try {
      boolean hasLength = !Objects.requireNonNull(member.member()).isGzip();
      boolean isInSmallLocalArchive =
          member.isLocal() && member.getOutermostFile().length() < MIN_HASHED_LOCAL_BYTES;
      runHashed(
          member, hasLength && !isInSmallLocalArchive, session, () -> scanTensors(member, session));
    } catch (IOException | FileReadException e) {
      // The listing fails at the same offset.
    }
  }

  private void runHashed(
      StoredFile file, boolean isHashed, ReadSession session, Threads.IoRunnable pass)
      throws IOException {
    if (!isHashed || !options.get(Option.VERIFY)) {
      pass.run();
      return;
    }
    try (FileHashers hashers = FileHashers.ofSha256(file, session)) {
      pass.run();
      sha256ByKey.put(getFileKey(file), hashers.finishSha256(file));
    }
  }

  private void scanTensors(StoredFile file, ReadSession session) {
    HeaderContext context =
        new HeaderContext(file, session.getAccess(), session, options.getLimits(), false);
    try {
      if (statesByKey.size() >= MAX_STATES) {
        return;
      } else if (TorchStream.matchesSignature(context)) {
        new TorchStream<>(context, tensor -> aggregateTensor(tensor, session), this::putState)
            .visitTensors();
        return;
      }
      for (FormatReader format : FORMATS) {
        if (format.matchesSignature(context)) {
          format.readHeader(context).tensors().stream()
              .filter(
                  tensor -> tensor.data() instanceof FileSource range && range.file().equals(file))
              .sorted(Comparator.comparingLong(tensor -> ((FileSource) tensor.data()).offset()))
              .forEachOrdered(tensor -> putState(tensor, aggregateTensor(tensor, session)));
          return;
        }
      }
    } catch (IOException | RuntimeException e) {
      // Discovery and the tasks read the rest of this file, and report any failure.
    }
  }

  /** A tokenizer may follow in the archive, so the rows of every matrix of tokens are sampled. */
  private StatsAggregator.State aggregateTensor(TensorDescriptor tensor, ReadSession session) {
    StatsAggregator aggregator = new StatsAggregator(tensor, request).withRowSample();
    int permitCount = Embeddings.isTokenMatrix(tensor.name()) ? 1 : 0;
    SAMPLE_PERMITS.acquireUninterruptibly(permitCount);
    try {
      return aggregator.finish(aggregator.aggregateAll(session));
    } finally {
      SAMPLE_PERMITS.release(permitCount);
    }
  }

  private void putState(TensorDescriptor tensor, StatsAggregator.State state) {
    if (statesByKey.size() < MAX_STATES) {
      statesByKey.put(getStateKey(tensor), state);
    }
  }
}
