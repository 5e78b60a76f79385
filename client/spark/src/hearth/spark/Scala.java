package hearth.spark;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import scala.Tuple2;
import scala.collection.immutable.$colon$colon;
import scala.concurrent.Future;

/** Conversions that link against both Scala 2.12 (Spark 3.5) and 2.13 (Spark 4), as Scala's own do not. */
final class Scala {
  private Scala() {}

  static <T> List<T> toJava(scala.collection.Iterable<T> items) {
    List<T> copy = new ArrayList<>();
    for (scala.collection.Iterator<T> each = items.iterator(); each.hasNext(); ) {
      copy.add(each.next());
    }
    return copy;
  }

  static <K, V> Map<K, V> toJavaMap(scala.collection.Iterable<Tuple2<K, V>> entries) {
    Map<K, V> copy = new LinkedHashMap<>();
    toJava(entries).forEach(entry -> copy.put(entry._1(), entry._2()));
    return copy;
  }

  static <T> scala.collection.immutable.List<T> list(List<T> items) {
    scala.collection.immutable.List<T> list = scala.collection.immutable.List$.MODULE$.empty();
    for (int index = items.size() - 1; index >= 0; index--) {
      list = new $colon$colon<>(items.get(index), list);
    }
    return list;
  }

  static Future<Object> acknowledged() {
    return scala.concurrent.Future$.MODULE$.successful(true);
  }
}
