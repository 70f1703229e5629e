package io.tensorckpt.transform.merge;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.source.descriptor.EqualityCheckedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.transform.InputPaths;
import io.tensorckpt.transform.Renaming;
import io.tensorckpt.transform.Transform;
import io.tensorckpt.transform.Transforms;
import io.tensorckpt.transform.compute.TaggedSource.Tag;
import io.tensorckpt.transform.compute.TensorMath;
import io.tensorckpt.transform.quant.Dequantize;
import io.tensorckpt.transform.quant.QuantizedWeight;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Pattern;

/**
 * Adds the checkpoints at {@code paths} to the loaded one, tensor by tensor. LoRA adapters are
 * summed by their deltas. Training state is left as the loaded checkpoint has it.
 *
 * @param weights one for each checkpoint, the loaded one first; empty for the mean
 * @param restoresNames whether {@code names=hf} is set, which applies to every checkpoint
 */
public record Sum(InputPaths inputs, List<String> paths, double[] weights, boolean restoresNames)
    implements Transform {
  private static final Pattern COUNTER_NAME =
      Pattern.compile(
          "(^|[._])(num_batches_tracked|steps?|count|epoch|n_averaged|num_updates|iteration)$");

  public Sum {
    if (weights.length != 0 && weights.length != paths.size() + 1) {
      throw new IllegalArgumentException(
          "the option weights needs "
              + (paths.size() + 1)
              + " numbers, one for each checkpoint, the loaded one first; got "
              + weights.length);
    }
  }

  @Override
  public List<TensorDescriptor> apply(List<TensorDescriptor> tensors, Context context)
      throws IOException {
    if (inputs.shouldSkip(context, "plus")) {
      return tensors;
    }
    List<Checkpoint> partners = new ArrayList<>();
    for (String path : paths) {
      partners.add(inputs.findPartner(path, context));
    }
    return AdapterSum.isFactorized(context.checkpoint(), tensors, context.configs())
        ? sumAdapters(tensors, partners, context)
        : sumModels(tensors, partners, context);
  }

  private List<TensorDescriptor> sumAdapters(
      List<TensorDescriptor> tensors, List<Checkpoint> partners, Context context) {
    AdapterSum sum = new AdapterSum(context.configs());
    sum.addAdapter(context.checkpoint(), tensors, getWeight(0));
    for (int i = 0; i < partners.size(); i++) {
      sum.addAdapter(partners.get(i), partners.get(i).tensors(), getWeight(i + 1));
    }
    return sum.computeTensors(this::sumTerms);
  }

  private double getWeight(int index) {
    return weights.length == 0 ? 1.0 / (paths.size() + 1) : weights[index];
  }

  private List<TensorDescriptor> sumModels(
      List<TensorDescriptor> tensors, List<Checkpoint> partners, Context context)
      throws IOException {
    Map<String, List<TensorDescriptor>> termsByName = new HashMap<>();
    selectWeights(tensors)
        .forEach(tensor -> termsByName.put(tensor.name(), new ArrayList<>(List.of(tensor))));
    for (Checkpoint partner : partners) {
      Set<String> unpairedNames = new TreeSet<>(termsByName.keySet());
      List<TensorDescriptor> partnerWeights = loadWeights(context.withCheckpoint(partner));
      for (TensorDescriptor tensor :
          SharedTensors.alignNames(partnerWeights, selectWeights(tensors))) {
        List<TensorDescriptor> terms = termsByName.get(tensor.name());
        if (terms == null || !terms.get(0).shape().equals(tensor.shape())) {
          throw InvalidDataException.invalidArgument(
              "tensor '%s' of %s, of shape %s, has no partner of that name and shape",
              tensor.name(), partner.path(), tensor.shape());
        }
        terms.add(tensor);
        unpairedNames.remove(tensor.name());
      }
      if (!unpairedNames.isEmpty()) {
        throw InvalidDataException.invalidArgument(
            "tensor '%s' has no partner in %s", unpairedNames.iterator().next(), partner.path());
      }
    }
    QuantizedWeight.requireDecoded(tensors);
    boolean hasUntiedPartner =
        partners.stream()
            .anyMatch(
                partner -> !Embeddings.areTiedByConfig(partner, context.configs()).orElse(true));
    return Transforms.mapTensors(
        tensors,
        tensor -> {
          List<TensorDescriptor> terms = termsByName.get(tensor.name());
          TensorDescriptor sum = terms == null ? tensor : sumTerms(terms);
          return hasUntiedPartner && Embeddings.isHead(sum.name())
              ? Tag.UNTIED_HEAD.attachTo(sum)
              : sum;
        });
  }

  private List<TensorDescriptor> loadWeights(Context context) {
    List<TensorDescriptor> tensors = context.checkpoint().tensors();
    if (restoresNames) {
      tensors = Renaming.ORIGINAL_NAMES.apply(tensors, context);
    }
    return selectWeights(new Dequantize().apply(tensors, context));
  }

  private static List<TensorDescriptor> selectWeights(List<TensorDescriptor> tensors) {
    return tensors.stream().filter(tensor -> !tensor.isTrainingState()).toList();
  }

  private TensorDescriptor sumTerms(List<TensorDescriptor> terms) {
    terms.forEach(TensorDescriptor::requireDecoded);
    TensorDescriptor first = terms.get(0);
    if (terms.stream().allMatch(term -> term.dtype().isFloating())) {
      return weights.length == 0
          ? TensorMath.computeMean(terms)
          : TensorMath.computeWeightedSum(terms, weights);
    } else if (first.numel() == 1 && COUNTER_NAME.matcher(first.name()).find()) {
      return first;
    } else if (terms.stream()
        .anyMatch(term ->
            term.dtype() != first.dtype() || term.data().length() != first.data().length())) {
      throw InvalidDataException.invalidArgument(
          "only floating-point tensors are summed, and others must be equal; the dtypes are %s",
          terms.stream().map(TensorDescriptor::dtype).toList());
    }
    return EqualityCheckedSource.fromCopies(terms, "only floating-point tensors are summed");
  }
}
