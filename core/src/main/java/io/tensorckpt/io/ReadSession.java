package io.tensorckpt.io;

import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.util.Metric;
import java.io.Closeable;
import java.io.EOFException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** The read state of one thread: open files, prefetched ranges and the count of bytes read. */
public final class ReadSession implements Closeable, RangeSink {
  private static final int MAX_CACHED_STATES = 16;

  /** State that is cached between reads and needs no cleanup. */
  public interface CachedState extends Closeable {
    @Override
    default void close() {}
  }

  public interface Opener<T extends Closeable> {
    T open() throws IOException;
  }

  private final FileAccess access;

  /** The session that {@link #forInput} derived this one from, or this one. */
  private final ReadSession root;

  private @Nullable ReadListener listener;
  private final CrcAccumulator checksums;
  private final Map<Object, Closeable> cache = new LinkedHashMap<>(MAX_CACHED_STATES, 0.75f, true);
  private final Set<StoredFile> unverified = new HashSet<>();
  private long localBytes;

  /** The most recently read local file, to skip a cache lookup. It is in {@code unverified}. */
  private @Nullable LocalFile lastLocal;

  private @Nullable RemoteReader remote;
  private final Map<Object, ReadSession> inputs = new HashMap<>();

  public ReadSession(FileAccess access) {
    this(access, null);
  }

  private ReadSession(FileAccess access, @Nullable ReadSession root) {
    this.root = root == null ? this : root;
    this.checksums = root == null ? new CrcAccumulator() : root.checksums;
    this.access = access;
  }

  /** Hints that {@code range} will be read after the ranges that are already queued. */
  public void prefetch(FileRange range) {
    ArchiveMember member = range.file().member();
    if (member == null && !range.file().isLocal()) {
      getRemoteReader().prefetch(range);
    } else if (member != null && !member.isCompressed()) {
      // A compressed stream is read sequentially, which needs no hint.
      FileRange stored = member.range();
      prefetch(new FileRange(stored.file(), stored.offset() + range.offset(), range.length()));
    }
  }

  @Override
  public void accept(FileRange range) {
    prefetch(range);
  }

  /**
   * Returns the child session for {@code key}, which has its own prefetch queue. It is verified,
   * counted and closed with this session.
   */
  @Override
  public ReadSession forInput(Object key) {
    return inputs.computeIfAbsent(key, absent -> new ReadSession(access, root));
  }

  /** Sets the listener of this session and its children; null removes it. */
  public void setListener(@Nullable ReadListener listener) {
    root.listener = listener;
  }

  /**
   * Fills {@code destination} from {@code position} of {@code file}. An exception names the file.
   */
  public void read(StoredFile file, long position, ByteBuffer destination) {
    try {
      access.throwIfCancelled();
      if (position < 0 || destination.remaining() > file.length() - position) {
        throw new EOFException();
      }
      ReadListener observer = root.listener;
      int start = destination.position();
      if (observer != null) {
        observer.beforeRead(file, position);
      }
      if (file.member() != null) {
        file.member().read(this, position, destination, file.length());
      } else if (file.isLocal()) {
        readLocal(file, position, destination);
      } else {
        getRemoteReader().read(file, position, destination);
      }
      if (observer != null) {
        observer.afterRead(
            file, position, destination.slice(start, destination.position() - start));
      }
    } catch (IOException | InvalidDataException e) {
      throw FileReadException.of(file.path(), e);
    }
  }

  /**
   * Returns the state cached under {@code key}, such as an open decompressor, or opens it. The
   * least recently used state is closed on eviction, so {@code opener} must be repeatable.
   */
  @SuppressWarnings("unchecked")
  public <T extends Closeable> T getOrOpen(Object key, Opener<T> opener) throws IOException {
    T state = (T) cache.get(key);
    if (state == null) {
      state = opener.open();
      cache.put(key, state);
      if (cache.size() > MAX_CACHED_STATES) {
        Iterator<Closeable> lruOrder = cache.values().iterator();
        Closeable oldest = lruOrder.next();
        lruOrder.remove();
        oldest.close();
      }
    }
    return state;
  }

  /**
   * Throws if a local file that was read since the last call has changed. Call it before using the
   * results, since a file can be overwritten in place while it is open.
   */
  public void verifyFilesUnchanged() {
    try {
      for (StoredFile file : unverified) {
        try {
          LocalFile.verifyUnchanged(file);
        } catch (IOException e) {
          throw FileReadException.of(file.path(), e);
        }
      }
    } finally {
      unverified.clear();
      lastLocal = null;
      inputs.values().forEach(ReadSession::verifyFilesUnchanged);
    }
  }

  public FileAccess getAccess() {
    return access;
  }

  public CrcAccumulator checksums() {
    return checksums;
  }

  public Path getTempDirectory() {
    return access.getTempDirectory();
  }

  public long bytesRead() {
    long total = localBytes + (remote == null ? 0 : remote.getBytesFetched());
    for (ReadSession input : inputs.values()) {
      total += input.bytesRead();
    }
    return total;
  }

  @Override
  public void close() throws IOException {
    if (remote != null) {
      remote.close();
    }
    for (Closeable state : cache.values()) {
      state.close();
    }
    cache.clear();
    for (ReadSession input : inputs.values()) {
      input.close();
    }
  }

  private void readLocal(StoredFile file, long position, ByteBuffer destination)
      throws IOException {
    localBytes += destination.remaining();
    access.metrics().add(Metric.BYTES_READ, destination.remaining());
    LocalFile open = lastLocal;
    (open != null && open.isOpenFor(file) ? open : openLocal(file)).read(position, destination);
  }

  private LocalFile openLocal(StoredFile file) throws IOException {
    unverified.add(file);
    try {
      lastLocal = getOrOpen(file, () -> new LocalFile(file));
      return lastLocal;
    } catch (NoSuchFileException e) {
      throw file.createChangedException();
    }
  }

  private RemoteReader getRemoteReader() {
    if (remote == null) {
      remote = new RemoteReader(access::fetchRange, access.threads(), ReadAhead.SharedState.GLOBAL);
    }
    return remote;
  }
}
