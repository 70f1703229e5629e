package io.tensorckpt.checkpoint;

import io.tensorckpt.checkpoint.FileScanResult.Status;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.Limits;
import io.tensorckpt.format.archive.ArchiveReader;
import io.tensorckpt.format.archive.MemberScanner;
import io.tensorckpt.format.numpy.NumpyFormat;
import io.tensorckpt.format.pytorch.PytorchFormat;
import io.tensorckpt.format.zip.LocalHeader;
import io.tensorckpt.format.zip.ZipDirectory;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.tensor.FailureKind;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.FutureTask;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Replaces the archives of one discovery by their members, and mounts them as directories. */
public final class ArchiveOpener {
  public static final String FORMAT = "tar, zip or gzip";

  /** The archive that a path names is level 1. */
  private static final int MAX_NESTING_LEVELS = 3;

  private static final Set<String> EXTENSIONS = Set.of("tar", "gz", "tgz", "zip", "nemo", "mar");

  /**
   * The result of opening a file.
   *
   * @param files its members, with nested archives replaced too; or the file itself
   * @param failures the results for those of {@code files} that are unreadable archives
   */
  private record Expansion(List<StoredFile> files, List<FileScanResult> failures) {}

  private final ConfigFiles queryCache;
  private final FileAccess access;
  private final Limits limits;
  private final Map<String, FileScanResult> failuresByPath = new ConcurrentHashMap<>();

  /** The discoveries that share {@code queryCache} open each archive once. */
  ArchiveOpener(ConfigFiles queryCache, Limits limits) {
    this.queryCache = queryCache;
    this.access = queryCache.access();
    this.limits = limits;
  }

  public static boolean hasArchiveExtension(String path) {
    return EXTENSIONS.contains(PathUtils.getExtension(path));
  }

  /** Mounts the archive that is or contains {@code path}, unless it is mounted already. */
  public static void ensureMounted(String path, FileAccess access) {
    if (!access.archives().contains(path)) {
      mountEnclosingArchives(List.of(PathUtils.resolve(path, "")), access);
    }
  }

  /** Mounts each archive that is an ancestor of one of {@code paths}, with the default limits. */
  static void mountEnclosingArchives(List<String> paths, FileAccess access) {
    paths.forEach(
        new ArchiveOpener(new ConfigFiles(access, Set.of()), Limits.DEFAULT)
            ::mountEnclosingArchive);
  }

  /** A path that the user gave needs no extension, since a download URL may have none. */
  static boolean mayBeArchive(StoredFile file, boolean isExplicit) {
    return hasArchiveExtension(file.path())
        || (isExplicit && PathUtils.getExtension(file.path()).isEmpty());
  }

  private void mountEnclosingArchive(String path) {
    List<String> ancestors =
        PathUtils.listAncestors(path)
            // An authority such as s3a://models.zip is not a file.
            .filter(it -> hasArchiveExtension(it) && !PathUtils.getParent(it).endsWith(":/"))
            .sorted()
            .toList();
    for (String ancestor : ancestors) {
      List<StoredFile> found = access.findExistingFiles(List.of(ancestor));
      if (!found.isEmpty()) {
        open(found.get(0), true);
        for (FileScanResult failure : failuresByPath.values()) {
          if (PathUtils.isWithin(path, failure.file().path())) {
            throw Objects.requireNonNull(failure.error());
          }
        }
        return;
      }
      access.archives().unmount(ancestor);
    }
  }

  /**
   * Returns, for each of {@code files} that is an archive, the files that replace it.
   *
   * @param isExplicit whether the user gave the file's own path
   */
  Map<StoredFile, List<StoredFile>> openAll(
      List<StoredFile> files, Predicate<StoredFile> isExplicit) {
    List<StoredFile> candidates =
        files.stream().filter(file -> mayBeArchive(file, isExplicit.test(file))).toList();
    List<List<StoredFile>> expansions =
        access
            .threads()
            .map(
                candidates.stream().allMatch(StoredFile::isLocal)
                    ? Threads.CORE_COUNT
                    : Threads.MAX_CONCURRENT_REQUESTS,
                candidates,
                file -> open(file, isExplicit.test(file)));
    Map<StoredFile, List<StoredFile>> replacements = new LinkedHashMap<>();
    for (int i = 0; i < candidates.size(); i++) {
      if (!expansions.get(i).equals(List.of(candidates.get(i)))) {
        replacements.put(candidates.get(i), expansions.get(i));
      }
    }
    return replacements;
  }

  /** Returns an inspector that reports the archives that could not be opened. */
  Function<List<StoredFile>, List<FileScanResult>> reportFailures(
      Function<List<StoredFile>, List<FileScanResult>> inspector) {
    return files ->
        Stream.concat(
                inspector
                    .apply(
                        files.stream()
                            .filter(it -> !failuresByPath.containsKey(it.path()))
                            .toList())
                    .stream(),
                files.stream().map(it -> failuresByPath.get(it.path())).filter(Objects::nonNull))
            .toList();
  }

  private List<StoredFile> open(StoredFile file, boolean isExplicit) {
    // The task is cached in place of its result, since the cache is locked while it computes.
    FutureTask<?> task =
        queryCache.getOrParse(
            file.path() + "\0" + file.version() + "\0" + isExplicit,
            FutureTask.class,
            () -> new FutureTask<>(() -> expandOutermost(file, isExplicit)));
    task.run();
    try {
      Expansion expansion = (Expansion) Threads.await(task);
      expansion.failures.forEach(failure -> failuresByPath.put(failure.file().path(), failure));
      return expansion.files;
    } catch (IOException e) {
      throw FileReadException.of(file.path(), e);
    }
  }

  private Expansion expandOutermost(StoredFile file, boolean isExplicit) throws IOException {
    Expansion expansion = new Expansion(new ArrayList<>(), new ArrayList<>());
    try (ReadSession session = new ReadSession(access)) {
      MemberScanner scanner = queryCache.findParsed("", MemberScanner.class);
      expand(file, isExplicit, 1, new ArchiveReader(file, session, limits, scanner), expansion);
    }
    return expansion;
  }

  private void expand(
      StoredFile file, boolean isExplicit, int level, ArchiveReader reader, Expansion expansion) {
    List<StoredFile> members;
    try {
      members = listMembers(file, isExplicit, level, reader);
    } catch (IOException | RuntimeException e) {
      FileReadException error = FileReadException.of(file.path(), e);
      boolean isSkippable =
          error.kind() == FailureKind.UNSUPPORTED || error.kind() == FailureKind.LIMIT;
      Status status = isSkippable && !isExplicit ? Status.UNSUPPORTED : Status.ERROR;
      expansion.failures.add(new FileScanResult(file, status, FORMAT, new FileMetadata(), error));
      members = null;
    }
    if (members == null) {
      access.archives().unmount(file.path());
      expansion.files.add(file);
      return;
    }
    if (!isContent(file, members)) {
      access.archives().mount(file.path(), members);
    }
    for (StoredFile member : members) {
      if (hasArchiveExtension(member.name())) {
        expand(member, false, level + 1, reader, expansion);
      } else {
        expansion.files.add(member);
      }
    }
  }

  /** Returns whether {@code members} is the content of a gzip file, and not of a directory. */
  static boolean isContent(StoredFile file, List<StoredFile> members) {
    return members.size() == 1 && members.get(0).path().equals(file.path());
  }

  /** Returns null if {@code file} is to be treated as an ordinary file. */
  private @Nullable List<StoredFile> listMembers(
      StoredFile file, boolean isExplicit, int level, ArchiveReader reader) throws IOException {
    if (file.isLocal() && access.findFile(file.path()).isEmpty()) {
      return null;
    }
    ReadSession session = reader.getSession();
    try {
      HeaderContext context = new HeaderContext(file, access, session, limits, false);
      String head = context.readHeadText();
      if (!ArchiveReader.matchesSignature(head)
          || isCheckpointFormat(context)
          || !(isExplicit
              || new OpaqueFileDetector(access, limits).detectFormat(file).isPresent())) {
        return null;
      } else if (level > MAX_NESTING_LEVELS) {
        throw InvalidDataException.limitExceeded(
            "archives are nested more than %d levels deep", MAX_NESTING_LEVELS);
      }
      return reader.listMembers(file, head);
    } finally {
      // A concurrently modified file looks corrupt, so report the modification instead.
      session.verifyFilesUnchanged();
    }
  }

  /** Several formats are archives themselves, whatever their name: {@code model.pth.tar}. */
  private static boolean isCheckpointFormat(HeaderContext context) throws IOException {
    FormatReader format = FormatDetector.detectFormat(context);
    // These readers match a zip by one member, and would ignore the other members.
    if (format instanceof NumpyFormat) {
      return listZipMemberNames(context).allMatch(name -> name.endsWith(".npy"));
    } else if (format instanceof PytorchFormat
        && LocalHeader.findMemberName(context.readHead()).isPresent()) {
      return listZipMemberNames(context).anyMatch(PytorchFormat::isTorchMember);
    }
    return format != null;
  }

  private static Stream<String> listZipMemberNames(HeaderContext context) throws IOException {
    return ZipDirectory.read(context.session(), context.bytes(), context.limits())
        .keySet()
        .stream();
  }
}
