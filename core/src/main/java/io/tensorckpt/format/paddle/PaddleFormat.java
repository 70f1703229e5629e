package io.tensorckpt.format.paddle;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.UncommittedFile;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.EOFException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.regex.Pattern;

/** Paddle's programs and LoDTensor files. {@code PytorchFormat} reads its pickles. */
public final class PaddleFormat extends FormatReader {
  /**
   * Matches a version followed by zero sequence levels, or by the first level's size and first
   * offset.
   */
  private static final Pattern TENSOR_START =
      Pattern.compile("(?s)\\x00{4}(\\x00{8}|[\\x01-\\x08]\\x00{7}.{4}\\x00{12})");

  /** A file shorter than a version and a level count is not recognized as a truncated tensor. */
  private static final int MIN_TRUNCATED_BYTES = Integer.BYTES + Long.BYTES;

  private static final Pattern DISTRIBUTED =
      Pattern.compile("(?s)\\x80.{1,16}paddle\\.distributed\\.[\\w.]+\\.metadata.{1,8}Metadata");

  public PaddleFormat() {
    super("paddle", "pdmodel", "pdiparams");
  }

  /**
   * The parameter file references its programs, because it can have both a JSON and a protobuf one.
   */
  @Override
  public boolean mayReferenceOtherFiles(String fileName) {
    return PaddleFiles.hasFixedProgramName(fileName) || PaddleFiles.hasParameterExtension(fileName);
  }

  @Override
  public boolean matchesSignature(HeaderContext context) throws IOException {
    return ProgramParser.matchesSignature(context, context.file(), false)
        || isDistributed(context)
        || (context.readHeadText().startsWith("\0")
            && (isTensor(context) || isSelectedRows(context)));
  }

  @Override
  public FileMetadata readHeader(HeaderContext context) throws IOException {
    if (ProgramParser.matchesSignature(context, context.file(), false)) {
      readProgram(context);
    } else if (isDistributed(context)) {
      throw InvalidDataException.unsupported(
          "Paddle's distributed checkpoints are unsupported; merge it and use paddle.save");
    } else if (isSelectedRows(context)) {
      throw InvalidDataException.unsupported(
          "SelectedRows are unsupported; only dense tensors can be read");
    } else {
      readParameters(context);
    }
    return context.output().build();
  }

  private static boolean isDistributed(HeaderContext context) throws IOException {
    return DISTRIBUTED.matcher(context.readHeadText()).lookingAt();
  }

  private static boolean isTensor(HeaderContext context) throws IOException {
    try {
      return LodTensor.startsAt(context.openInput(context.bytes()));
    } catch (EOFException truncated) {
      String head = context.readHeadText();
      return PaddleFiles.isCombinedParametersName(context.file().name())
          || TENSOR_START.matcher(head).lookingAt()
          || (HeaderContext.endsInsideSignature(TENSOR_START, head)
              && context.file().length() >= MIN_TRUNCATED_BYTES);
    }
  }

  private static boolean isSelectedRows(HeaderContext context) throws IOException {
    try {
      return !LodTensor.startsAt(context.openInput(context.bytes()))
          && LodTensor.isSelectedRows(context.openInput(context.bytes()));
    } catch (EOFException notDense) {
      return LodTensor.isSelectedRows(context.openInput(context.bytes()));
    }
  }

  private static void readProgram(HeaderContext context) throws IOException {
    String program = context.file().name();
    List<String> names = ProgramParser.readVariableNames(context, context.file());
    if (program.equals(PaddleFiles.PENDING_PROGRAM)) {
      if (!hasSibling(context, PaddleFiles.PROGRAM)) {
        names.forEach(name -> context.output().addUncommittedFile(new UncommittedFile(name, "")));
      }
      context.output().addUncommittedFile(new UncommittedFile(program, ""));
      return;
    }
    List<String> combined = PaddleFiles.listParameterNames(program);
    for (String candidate : combined) {
      Optional<StoredFile> file = context.siblings().find(candidate);
      if (file.isPresent() && !names.contains(candidate)) {
        new ParameterFileReader(context)
            .readNamed(context.output().addReferencedFile(file.get()), names);
        return;
      }
    }
    if (names.isEmpty()) {
      return;
    }
    if (PaddleFiles.hasFixedProgramName(program) || hasSibling(context, names.get(0))) {
      new ParameterFileReader(context).readSeparate(names);
    } else if (hasSibling(context, PathUtils.getStem(program) + ".pdparams")) {
      context
          .output()
          .markSkipped("a training program, whose values are in the .pdparams file beside it");
    } else {
      context.siblings().require(combined.get(0));
    }
  }

  private static void readParameters(HeaderContext context) throws IOException {
    StoredFile file = context.file();
    List<StoredFile> programs =
        PaddleFiles.isCombinedParametersName(file.name())
            ? addReferencedPrograms(context)
            : List.of();
    List<String> names =
        programs.isEmpty() ? null : ProgramParser.readVariableNames(context, programs.get(0));
    if (names == null || names.contains(file.name())) {
      new ParameterFileReader(context).readUnnamed();
    } else {
      new ParameterFileReader(context).readNamed(file, names);
    }
  }

  private static List<StoredFile> addReferencedPrograms(HeaderContext context) throws IOException {
    String parameters = context.file().name();
    List<StoredFile> programs = new ArrayList<>();
    for (String name : PaddleFiles.listProgramNames(parameters)) {
      StoredFile file = context.siblings().find(name).orElse(null);
      if (file != null
          && (PaddleFiles.isProgramFileName(name)
              || ProgramParser.matchesSignature(context, file, true))) {
        programs.add(context.output().addReferencedFile(file));
      }
    }
    // A pickle of names, which would otherwise be reported as a checkpoint without tensors.
    context.siblings().find(parameters + ".info").ifPresent(context.output()::addReferencedFile);
    return programs;
  }

  private static boolean hasSibling(HeaderContext context, String name) throws IOException {
    return context.siblings().find(name).isPresent();
  }
}
