package io.tensorckpt.scan;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.Deque;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Function;

/** Orders pairs so that those with a common member are adjacent. */
final class PairGraph {
  private record Edge(int pairIndex, Object target) {}

  private PairGraph() {}

  /**
   * Returns the connected components, each in depth-first order from its first pair's base. In that
   * order, a member is needed again only by the pairs of its own subtree.
   */
  static <P> List<List<P>> listComponents(
      List<P> pairs, Function<P, Object> getBase, Function<P, Object> getLoaded) {
    Map<Object, List<Edge>> unvisited = new HashMap<>();
    for (int i = 0; i < pairs.size(); i++) {
      Object base = getBase.apply(pairs.get(i));
      Object loaded = getLoaded.apply(pairs.get(i));
      unvisited.computeIfAbsent(base, key -> new ArrayList<>()).add(new Edge(i, loaded));
      unvisited.computeIfAbsent(loaded, key -> new ArrayList<>()).add(new Edge(i, base));
    }
    List<List<P>> components = new ArrayList<>();
    BitSet isListed = new BitSet();
    for (int first = 0; first < pairs.size(); first = isListed.nextClearBit(first)) {
      List<P> component = new ArrayList<>();
      Deque<Iterator<Edge>> stack = new ArrayDeque<>();
      stack.push(
          Objects.requireNonNull(unvisited.remove(getBase.apply(pairs.get(first)))).iterator());
      while (!stack.isEmpty()) {
        if (!stack.element().hasNext()) {
          stack.pop();
          continue;
        }
        Edge edge = stack.element().next();
        if (!isListed.get(edge.pairIndex)) {
          isListed.set(edge.pairIndex);
          component.add(pairs.get(edge.pairIndex));
          Optional.ofNullable(unvisited.remove(edge.target))
              .ifPresent(edges -> stack.push(edges.iterator()));
        }
      }
      components.add(component);
    }
    return components;
  }
}
