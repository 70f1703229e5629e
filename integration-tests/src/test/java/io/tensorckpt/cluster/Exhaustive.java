package io.tensorckpt.cluster;

import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.junit.jupiter.api.condition.EnabledIfSystemProperty;

/** Marks a test that is too slow for CI. {@code -Dtests.exhaustive=true} runs it. */
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
@EnabledIfSystemProperty(named = Exhaustive.PROPERTY, matches = "true")
public @interface Exhaustive {
  String PROPERTY = "tests.exhaustive";
}
