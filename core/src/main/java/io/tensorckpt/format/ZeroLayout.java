package io.tensorckpt.format;

import io.tensorckpt.tensor.Shape;
import java.io.Serializable;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * The ZeRO partitioning that one DeepSpeed file records. A model file has the shapes and the step;
 * an optimizer file has the stage and the paddings.
 *
 * @param stage 0 if the file does not record it
 * @param modelParallelSize the number of ranks that tensor parallelism divides the model among
 * @param paddings the number of padding elements after each parameter of each group; empty if there
 *     are none
 * @param aliases maps each alias to the name of the stored parameter
 */
public record ZeroLayout(
    long stage,
    long worldSize,
    long modelParallelSize,
    long step,
    List<long[]> paddings,
    List<Map<String, Shape>> groups,
    Map<String, Shape> frozen,
    Set<String> buffers,
    Map<String, String> aliases)
    implements Serializable {}
