package io.tensorckpt.format.pytorch;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.pickle.LegacyStream;
import io.tensorckpt.format.pickle.PickleSession;
import io.tensorckpt.format.pickle.PickleTraverser;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.HeaderPrefixedSource;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * The output of {@code torch.export.save}. Each program has weights and constants: up to PyTorch
 * 2.8 in nested {@code torch.save} archives, and since then in raw members that a JSON table
 * describes.
 */
final class ExportArchive {
  private static final Pattern PROGRAM = Pattern.compile("(?s)([^/]*/)models/(.*)\\.json");
  private static final Pattern MARKER_MEMBER =
      Pattern.compile("serialized_exported_program\\.json|[^/]*/archive_format");

  /**
   * The layout up to PyTorch 2.7. Early versions gave the nested archives a {@code .json}
   * extension.
   */
  private static final Pattern LEGACY_MEMBER =
      Pattern.compile("serialized_(state_dict|constants)\\.(pt|json)");

  private final HeaderContext context;
  private final PickleSession pickles;
  private final PickleTraverser traverser;
  private final ArchiveMembers members;

  /**
   * The pickles parsed so far. Torch never references one twice, and allowing it would make parsing
   * time unbounded.
   */
  private final Set<String> parsedMembers = new HashSet<>();

  ExportArchive(
      HeaderContext context,
      PickleSession pickles,
      PickleTraverser traverser,
      ArchiveMembers members) {
    this.context = context;
    this.pickles = pickles;
    this.traverser = traverser;
    this.members = members;
  }

  static boolean isMarkerMember(String member) {
    return MARKER_MEMBER.matcher(member).matches();
  }

  void addTensors() throws IOException {
    List<Matcher> programs = matchMembers(PROGRAM);
    for (Matcher program : programs) {
      String prefix = programs.size() > 1 ? program.group(2) : null;
      addPart(program, "weights", prefix);
      addPart(program, "constants", prefixName(prefix, TorchZip.CONSTANTS_PREFIX));
    }
    List<Matcher> legacyMembers = matchMembers(LEGACY_MEMBER);
    for (Matcher part : legacyMembers) {
      boolean isConstants = part.group(1).equals("constants");
      addPickled(isConstants ? TorchZip.CONSTANTS_PREFIX : null, members.get(part.group()));
    }
    if (programs.isEmpty() && legacyMembers.isEmpty()) {
      throw new InvalidDataException("the archive's exported program is missing: the save failed");
    }
  }

  private List<Matcher> matchMembers(Pattern pattern) {
    return members.names().stream().map(pattern::matcher).filter(Matcher::matches).toList();
  }

  private void addPart(Matcher program, String part, @Nullable String prefix) throws IOException {
    String directory = program.group(1) + "data/" + part + "/";
    String stem = directory + program.group(2);
    if (members.names().contains(stem + ".pt")) {
      addPickled(prefix, members.get(stem + ".pt"));
      return;
    }
    ByteSource table = members.get(stem + "_" + part + "_config.json");
    context.limits().checkHeaderBytes(table.length());
    boolean bigEndian = members.isBigEndian(context.session(), program.group(1));
    ExportPayload.forEachInTable(
        context.openInput(table),
        payload -> addPayload(prefixName(prefix, payload.name), payload, directory, bigEndian));
  }

  private void addPayload(String name, ExportPayload payload, String directory, boolean bigEndian)
      throws IOException {
    String member = directory + payload.member;
    if (!payload.isPickled) {
      payload.createView(members.get(member), bigEndian).addTo(context, name, context.file());
    } else if (parsedMembers.add(member)) {
      addPickled(name, members.get(member));
    } else {
      throw new InvalidDataException(
          "the archive is damaged: it lists the pickle '%s' twice", member);
    }
  }

  private void addPickled(@Nullable String name, ByteSource member) throws IOException {
    // Opened once here, so that reading each nested tensor does not fetch the zip header again.
    ByteSource stored = HeaderPrefixedSource.resolveHeader(context.session(), member);
    boolean isZip = !PickleSession.startsWithPickle(context.readHeadText(stored));
    traverser.add(
        name,
        isZip
            ? TorchZip.open(context, pickles, stored).loadRoot()
            : LegacyStream.read(pickles, stored));
  }

  private static String prefixName(@Nullable String prefix, String name) {
    return prefix == null ? name : prefix + "." + name;
  }
}
