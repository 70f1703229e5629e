package io.tensorckpt.checkpoint;

import io.tensorckpt.checkpoint.FileScanResult.Status;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.Limits;
import io.tensorckpt.format.UncommittedFile;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.tensor.FailureKind;
import io.tensorckpt.util.Metric;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Stream;

/** Finds the checkpoints under some paths, by offering their files to each {@link Grouping}. */
public final class CheckpointDiscovery {

  private final FileListing listing;
  private final DiscoveryFilter selection;
  private final HeaderLoader headers;
  private final List<FileScanResult> candidates;
  private final List<Checkpoint> checkpoints = new ArrayList<>();
  private final List<FileScanResult> skippedFiles = new ArrayList<>();
  private final List<FileScanResult> unselectedFiles = new ArrayList<>();
  private final Set<String> readableDirectories = new HashSet<>();

  /** The files that were not skipped, the unlistable paths, and the ancestors of both. */
  private final Set<String> nonEmptyPaths = new HashSet<>();

  private CheckpointDiscovery(
      FileListing listing,
      DiscoveryFilter selection,
      HeaderLoader headers,
      UncommittedFileFilter uncommittedFiles) {
    this.selection = selection;
    this.listing = listing;
    this.headers = headers;
    this.candidates =
        headers.unreferenced().stream()
            .flatMap(found ->
                listing.isExplicit(found.file())
                    ? Stream.of(found)
                    : applyDirectoryScanRules(found, uncommittedFiles))
            .toList();
  }

  /** Finds all checkpoints under {@code paths}, in this process and with the default limits. */
  public static DiscoveryResult discover(List<String> paths, FileAccess access) {
    FormatDetector inspector = new FormatDetector(Limits.DEFAULT, true);
    return discover(
        paths,
        new ConfigFiles(access, Set.of()),
        DiscoveryFilter.ALL,
        files -> inspector.scan(files, access));
  }

  /** Finds the selected checkpoints, with the default limits on archives. */
  public static DiscoveryResult discover(
      List<String> paths,
      ConfigFiles configs,
      DiscoveryFilter selection,
      Function<List<StoredFile>, List<FileScanResult>> inspector) {
    return discover(paths, configs, selection, Limits.DEFAULT, inspector);
  }

  /**
   * Finds the selected checkpoints. A corrupt file or a directory without read permission yields a
   * failed checkpoint.
   *
   * @param inspector reads the headers of a batch of files, locally or on executors
   * @throws FileReadException if a path does not exist or is unreachable, or if nothing is listable
   */
  public static DiscoveryResult discover(
      List<String> paths,
      ConfigFiles configs,
      DiscoveryFilter selection,
      Limits limits,
      Function<List<StoredFile>, List<FileScanResult>> inspector) {
    return run(
            new FileListing(paths, configs.access(), false), configs, selection, limits, inspector)
        .getResult();
  }

  /** Finds the selected checkpoints among listed files. It does not modify {@code listed}. */
  public static CheckpointDiscovery run(
      FileListing listed,
      ConfigFiles configs,
      DiscoveryFilter selection,
      Limits limits,
      Function<List<StoredFile>, List<FileScanResult>> inspector) {
    FileAccess access = configs.access();
    ArchiveOpener archives = new ArchiveOpener(configs, limits);
    FileListing listing = listed.copy(access);
    listing.retain(selection.listed());
    listing.expandArchives(archives);

    HeaderLoader headers =
        new HeaderLoader(listing.files(), selection, archives.reportFailures(inspector));
    UncommittedFileFilter uncommittedFiles =
        new UncommittedFileFilter(listing, headers, access, inspector);
    CheckpointDiscovery discovery =
        new CheckpointDiscovery(listing, selection, headers, uncommittedFiles);
    discovery.buildCheckpoints(configs);
    discovery.reportEmptyDirectories();
    access.metrics().add(Metric.FILES_LISTED, listing.files().size());
    access
        .metrics()
        .add(Metric.FILES_PRUNED, listing.files().stream().filter(headers::wasPruned).count());
    return discovery;
  }

  boolean isReadableDirectory(String directory) {
    return readableDirectories.contains(directory);
  }

  boolean hasCheckpointIn(List<String> paths) {
    return paths.stream().anyMatch(nonEmptyPaths::contains);
  }

  public DiscoveryResult getResult() {
    Stream<Checkpoint> selected =
        checkpoints.stream()
            .filter(found -> selection.path().test(found.path()))
            .filter(found ->
                found.files().isEmpty() || found.files().stream().anyMatch(selection.file()));
    // A selection cannot exclude a directory that could not be listed.
    Stream<Checkpoint> listingFailures =
        listing.getListingFailures().stream().map(CheckpointDiscovery::createFailedCheckpoint);
    return new DiscoveryResult(
        listing.root(),
        Stream.concat(selected, listingFailures)
            .sorted(Comparator.comparing(Checkpoint::path, NaturalOrder::compare))
            .toList(),
        skippedFiles.stream().filter(each -> selection.file().test(each.file())).toList());
  }

  private static Stream<FileScanResult> applyDirectoryScanRules(
      FileScanResult found, UncommittedFileFilter uncommittedFiles) {
    if (uncommittedFiles.contains(found.file())) {
      // The files that it references were not opened, and are uncommitted too.
      return found
          .streamWithReferencedFiles()
          .filter(uncommittedFiles::contains)
          .map(file ->
              FileScanResult.withoutMetadata(
                  file, Status.SKIPPED, UncommittedFile.FORMAT, UncommittedFileFilter.REASON));
    }
    String reason = found.metadata().skipReason();
    return Stream.of(
        reason == null
            ? found
            : FileScanResult.withoutMetadata(found.file(), Status.SKIPPED, found.format(), reason));
  }

  private void buildCheckpoints(ConfigFiles configs) {
    findReadableDirectories();
    Map<Grouping, List<FileScanResult>> filesByGrouping = new LinkedHashMap<>();
    FrameworkCopyFilter copies = new FrameworkCopyFilter(candidates);
    Grouping.Context context = new Grouping.Context(listing, headers, candidates, configs);
    Grouping.FACTORIES.forEach(
        factory -> filesByGrouping.put(factory.apply(context), new ArrayList<>()));
    for (FileScanResult candidate : candidates) {
      if (!listing.isExplicit(candidate.file()) && copies.contains(candidate.file())) {
        FrameworkCopyFilter.markAsCopy(candidate).forEach(skippedFiles::add);
        continue;
      }
      boolean isUnselected = listing.isListedOnlyAsVariable(candidate.file());
      boolean isSidecar = isUnselected || shouldSkip(candidate);
      filesByGrouping.entrySet().stream()
          .filter(grouping -> grouping.getKey().accepts(candidate, isSidecar))
          .map(Map.Entry::getValue)
          .findFirst()
          .orElse(isUnselected ? unselectedFiles : skippedFiles)
          .add(candidate);
    }
    filesByGrouping.forEach((grouping, files) -> {
      if (!files.isEmpty()) {
        checkpoints.addAll(grouping.buildCheckpoints(files, skippedFiles));
      }
    });
  }

  private boolean shouldSkip(FileScanResult inspection) {
    if (listing.isExplicit(inspection.file())) {
      return false;
    }
    return inspection.status() == Status.SKIPPED
        || (inspection.status() == Status.UNSUPPORTED
            && (ArchiveOpener.FORMAT.equals(inspection.format())
                || PathUtils.listAncestors(inspection.file().path())
                    .anyMatch(readableDirectories::contains)));
  }

  private void findReadableDirectories() {
    readableDirectories.addAll(listing.getReadableAncestors());
    for (FileScanResult inspection : candidates) {
      boolean holdsWeights =
          !inspection.metadata().tensors().isEmpty() || !inspection.metadata().parts().isEmpty();
      if (holdsWeights || inspection.status() == Status.ERROR) {
        readableDirectories.add(inspection.file().parentDirectory());
      }
    }
    for (StoredFile file : listing.files()) {
      if (headers.wasPruned(file) && FormatReaders.hasModelExtension(file)) {
        readableDirectories.add(file.parentDirectory());
      }
    }
  }

  private void reportEmptyDirectories() {

    Set<String> skipped = new HashSet<>();
    Stream.concat(skippedFiles.stream(), unselectedFiles.stream())
        .forEach(each -> skipped.add(each.file().path()));
    Stream.concat(
            listing.files().stream().map(StoredFile::path).filter(path -> !skipped.contains(path)),
            listing.getListingFailures().stream().map(FileReadException::file))
        .forEach(path -> {
          nonEmptyPaths.add(path);
          PathUtils.listAncestors(path).forEach(nonEmptyPaths::add);
        });
    for (String path : listing.searchedPaths()) {
      if (!hasCheckpointIn(listing.listTargets(path))) {
        String message = "no checkpoint was found" + describeSkippedArchive(path);
        checkpoints.add(
            createFailedCheckpoint(new FileReadException(path, message, FailureKind.NOT_FOUND)));
      }
    }
  }

  /** Returns why the first archive in {@code directory} was not opened, or "" if all were. */
  private String describeSkippedArchive(String directory) {
    return skippedFiles.stream()
        .filter(it ->
            ArchiveOpener.FORMAT.equals(it.format())
                && PathUtils.isWithin(it.file().path(), directory))
        .map(it -> "; skipped " + Objects.requireNonNull(it.error()).getMessage())
        .findFirst()
        .orElse("");
  }

  private static Checkpoint createFailedCheckpoint(FileReadException failure) {
    return new CheckpointBuilder(failure.file()).addFailure(failure).build();
  }
}
