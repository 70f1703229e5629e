package io.tensorckpt.write;

import io.tensorckpt.exec.Batches;
import io.tensorckpt.format.paddle.PaddleEncoder;
import io.tensorckpt.format.paddle.PaddleFiles;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.Threads;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.regex.Pattern;

/**
 * One file for each variable, under the variable's name. The files are published while a pending
 * program marks them as uncommitted, and publishing the real program commits them.
 */
final class PaddleLayout implements FileLayout {
  private static final String PENDING = "pending-program";
  private static final String PROGRAM = "program";
  private static final int MAX_NAME_BYTES = 255;

  /** Readers skip hidden and temporary names, and Windows reserves the backslash and the colon. */
  private static final Pattern PART = Pattern.compile("(?!\\.|_temporary$)[^\\\\:\\p{Cntrl}]+");

  private final OutputDirectory directory;
  private ExistingFiles existing;
  private final Set<String> sidecars;
  private List<WrittenFile> files = List.of();

  /**
   * @param sidecars the names that will be copied along
   */
  PaddleLayout(OutputDirectory directory, ExistingFiles existing, Set<String> sidecars) {
    this.directory = directory;
    this.existing = existing;
    this.sidecars = sidecars;
  }

  @Override
  public boolean ownsFile(String name) {
    return name.equals(PaddleFiles.PROGRAM) || name.equals(PaddleFiles.PENDING_PROGRAM);
  }

  @Override
  public List<String> getReplacedNames() {
    return List.of();
  }

  @Override
  public List<String> getEntryNames() {
    return List.of(PaddleFiles.PROGRAM);
  }

  @Override
  public byte[] encodeEntryPrefix() {
    return PaddleEncoder.encodeProgram(files.stream().map(PaddleLayout::getTensor).toList());
  }

  @Override
  public void refreshListing() throws IOException {
    existing = new ExistingFiles(directory, "", true);
  }

  @Override
  public void removeUncommittedFiles() throws IOException {
    List<String> names = existing.listUncommittedFiles(PaddleFiles.PENDING_PROGRAM);
    directory.removeFiles(names.stream().filter(name -> !ownsFile(name)).toList());
    directory.removeFiles(names.stream().filter(PaddleFiles.PENDING_PROGRAM::equals).toList());
  }

  @Override
  public String getEntryName() {
    return PaddleFiles.PROGRAM;
  }

  @Override
  public List<WrittenFile> writeFiles(List<TensorDescriptor> tensors, FileWriter writer)
      throws IOException {
    if (existing.containsFile(PaddleFiles.PROGRAM)) {
      throw new IllegalArgumentException(
          "cannot overwrite "
              + directory.path()
              + " safely in Paddle's format, whose files have fixed names; write to a new directory");
    }
    checkNames(tensors);
    List<PlannedFile> plan = new ArrayList<>();
    for (TensorDescriptor tensor : tensors) {
      String prefix = directory.resolveStaged("variable-" + plan.size() + "-");
      plan.add(new PlannedFile(prefix, PaddleEncoder.encodeHeader(tensor), List.of(tensor)));
    }
    files =
        writer.writeFiles(
            Batches.partitionEvenly(plan, PlannedFile::getLength, writer.executor().parallelism()));
    return files;
  }

  @Override
  public List<String> prepareCommit() throws IOException {
    byte[] program = encodeEntryPrefix();
    OutputFileSystem.CreateOptions durable = new OutputFileSystem.CreateOptions(true, null);
    return List.of(
        directory.writeCommitFile(PENDING, program, durable),
        directory.writeCommitFile(PROGRAM, program, durable));
  }

  @Override
  public void commit(Threads.IoRunnable onCommitted) throws IOException {
    removeUncommittedFiles();
    directory.publishFile(directory.getCommitFilePath(PENDING), PaddleFiles.PENDING_PROGRAM);
    directory.sync();
    directory.forEach(files, file -> directory.publishFile(file.path(), getTensor(file).name()));
    directory.syncParents(
        files.stream().map(file -> directory.resolvePath(getTensor(file).name())).toList());
    directory.publishFile(directory.getCommitFilePath(PROGRAM), PaddleFiles.PROGRAM);
    onCommitted.run();
    directory.removeFiles(List.of(PaddleFiles.PENDING_PROGRAM));
    directory.sync();
  }

  private static TensorDescriptor getTensor(WrittenFile file) {
    return file.plan().tensors().get(0);
  }

  private void checkNames(List<TensorDescriptor> tensors) throws IOException {
    Set<String> files = new HashSet<>(existing.getFilesByName().keySet());
    existing.listUncommittedFiles(PaddleFiles.PENDING_PROGRAM).forEach(files::remove);
    files.addAll(sidecars);
    files.addAll(List.of(PaddleFiles.PROGRAM, PaddleFiles.PENDING_PROGRAM));
    Set<String> directories = new HashSet<>();
    files.forEach(name -> PathUtils.listAncestors(name).forEach(directories::add));
    for (TensorDescriptor tensor : tensors) {
      String name = tensor.name();
      for (String part : name.split("/", -1)) {
        if (!PART.matcher(part).matches()) {
          throw createNameError(name, "it is not a plain path inside the directory");
        } else if (part.getBytes(StandardCharsets.UTF_8).length > MAX_NAME_BYTES) {
          throw createNameError(name, "a part of it exceeds " + MAX_NAME_BYTES + " bytes");
        }
      }
      if (directories.contains(name)
          || PathUtils.listAncestors(name).anyMatch(files::contains)
          || !files.add(name)) {
        throw createNameError(name, "another file or directory has that name");
      } else if (!directory.containsPath(directory.resolvePath(name))) {
        throw createNameError(name, "a link leads it outside the directory");
      }
      PathUtils.listAncestors(name).forEach(directories::add);
    }
  }

  private static InvalidDataException createNameError(String name, String reason) {
    return new InvalidDataException(
        "tensor '%s': its name cannot be a file's, as Paddle needs: %s. Rename it, as with the"
            + " option remap",
        name, reason);
  }
}
