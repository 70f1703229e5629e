package io.tensorckpt.fuzz;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * Runs a target's inputs. An input's first line names a fixture and a packing, and the rest
 * replaces that fixture's content.
 */
final class FuzzHarness {
  private record InputVariant(FixtureCopy fixture, Packing packing) {}

  private final Map<String, InputVariant> variantsByHeader = new LinkedHashMap<>();

  FuzzHarness(Target target, Path tempDirectory) throws IOException {
    for (FixtureCopy fixture : target.copyFixtures(tempDirectory)) {
      for (Packing packing : Packing.values()) {
        if (packing.supports(fixture)) {
          variantsByHeader.put(
              fixture.name() + " " + packing + "\n", new InputVariant(fixture, packing));
        }
      }
    }
  }

  /** Returns the inputs that encode the unmodified fixtures. */
  List<byte[]> createSeeds() throws IOException {
    List<byte[]> seeds = new ArrayList<>();
    for (Map.Entry<String, InputVariant> variant : variantsByHeader.entrySet()) {
      byte[] content = variant.getValue().packing.unpack(variant.getValue().fixture);
      seeds.add((variant.getKey() + new String(content, ISO_8859_1)).getBytes(ISO_8859_1));
    }
    return seeds;
  }

  LoadResult run(byte[] input, boolean includeMetadata) throws IOException {
    String text = new String(input, ISO_8859_1);
    int start = text.indexOf('\n') + 1;
    InputVariant variant = variantsByHeader.get(text.substring(0, start));
    if (variant == null) {
      return LoadResult.NO_SUCH_FIXTURE;
    }
    byte[] content = variant.packing.pack(text.substring(start).getBytes(ISO_8859_1));
    return variant.fixture.loadWithContent(content, includeMetadata);
  }
}
