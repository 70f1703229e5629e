package io.tensorckpt.format;

import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * The input of a {@link FormatReader} for one file: its bytes, its sibling files and the parser
 * limits. An instance is used by one thread, for one call of {@link FormatReader#readHeader}.
 */
public final class HeaderContext {
  /** The length of a file's head: the prefix in which signatures are matched. */
  public static final int HEAD_BYTES = 1024;

  private final StoredFile file;
  private final ReadSession session;
  private final SiblingFileResolver siblings;
  private final Limits limits;
  private final boolean areEntriesRequested;
  private final FileMetadataBuilder output;
  private @Nullable ByteBuffer head;

  /**
   * Creates a context without reading {@code file}.
   *
   * @param session serves all reads; the caller closes it
   * @param areEntriesRequested whether the result must include the key-value entries
   */
  public HeaderContext(
      StoredFile file,
      FileAccess access,
      ReadSession session,
      Limits limits,
      boolean areEntriesRequested) {
    this.file = file;
    this.session = session;
    this.siblings = new SiblingFileResolver(access, file);
    this.limits = limits;
    this.areEntriesRequested = areEntriesRequested;
    this.output = new FileMetadataBuilder(file, limits, areEntriesRequested);
  }

  public StoredFile file() {
    return file;
  }

  /** Returns the whole file as a lazy byte source. */
  public ByteSource bytes() {
    return ByteSource.of(file);
  }

  public ReadSession session() {
    return session;
  }

  public SiblingFileResolver siblings() {
    return siblings;
  }

  public Limits limits() {
    return limits;
  }

  /** Returns false if the query shows no key-value entries, so a reader may skip parsing them. */
  public boolean areEntriesRequested() {
    return areEntriesRequested;
  }

  /**
   * Returns the builder of this file's result. The context owns it so that the caller still learns
   * the referenced files if the reader throws.
   */
  public FileMetadataBuilder output() {
    return output;
  }

  /** Opens a sequential input on {@code source}. The session owns its resources. */
  public ByteSourceInputStream openInput(ByteSource source) {
    return new ByteSourceInputStream(session, source);
  }

  /** Returns at most the first {@link #HEAD_BYTES} bytes, little-endian. They are read once. */
  public ByteBuffer readHead() throws IOException {
    if (head == null) {
      head = bytes().read(session, 0, (int) Math.min(HEAD_BYTES, file.length()));
    }
    return head.duplicate().order(ByteOrder.LITTLE_ENDIAN);
  }

  /** Returns the head as ISO 8859-1 text, which has one character per byte. */
  public String readHeadText() throws IOException {
    return StandardCharsets.ISO_8859_1.decode(readHead()).toString();
  }

  /** Returns the head of {@code other} as ISO 8859-1 text. */
  public String readHeadText(StoredFile other) throws IOException {
    return other.equals(file) ? readHeadText() : readHeadText(ByteSource.of(other));
  }

  /** Returns the head of {@code source} as ISO 8859-1 text. */
  public String readHeadText(ByteSource source) throws IOException {
    int length = (int) Math.min(HEAD_BYTES, source.length());
    return StandardCharsets.ISO_8859_1.decode(source.read(session, 0, length)).toString();
  }

  /** Returns at most the last {@link #HEAD_BYTES} bytes of {@code other} as ISO 8859-1 text. */
  public String readTailText(StoredFile other) throws IOException {
    long length = Math.min(HEAD_BYTES, other.length());
    return readHeadText(ByteSource.of(other).slice(other.length() - length, length));
  }

  /** Returns whether {@code head} is a proper prefix of a match, as in a truncated file. */
  @SuppressWarnings("JdkObsolete") // Only hitEnd reports a partial match.
  public static boolean endsInsideSignature(Pattern signature, String head) {
    Matcher matcher = signature.matcher(head);
    return !matcher.lookingAt() && matcher.hitEnd();
  }
}
