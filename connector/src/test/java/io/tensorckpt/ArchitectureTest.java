package io.tensorckpt;

import static com.tngtech.archunit.base.DescribedPredicate.describe;
import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.classes;
import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.noClasses;
import static com.tngtech.archunit.library.dependencies.SlicesRuleDefinition.slices;
import static org.assertj.core.api.Assertions.assertThat;

import com.tngtech.archunit.core.domain.JavaClasses;
import com.tngtech.archunit.core.importer.ClassFileImporter;
import com.tngtech.archunit.core.importer.ImportOption;
import io.tensorckpt.view.ViewRow;
import java.io.IOException;
import java.lang.reflect.Method;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class ArchitectureTest {
  private static final List<String> LAYERS =
      List.of(
          "util",
          "tensor",
          "simd",
          "codec",
          "io",
          "exec",
          "source",
          "format",
          "manifest",
          "checkpoint",
          "kernel",
          "transform",
          "write",
          "aggregate",
          "analysis",
          "diff",
          "finding",
          "option",
          "scan",
          "audit",
          "similarity",
          "streaming",
          "view",
          "report",
          "engine",
          "spark");

  private static final JavaClasses CLASSES =
      new ClassFileImporter()
          .withImportOption(new ImportOption.DoNotIncludeTests())
          .withImportOption(location -> !location.contains("-tests.jar"))
          .importPackages("io.tensorckpt");

  @Test
  void packagesDependOnlyOnThoseBeforeThem() {
    String[] packages =
        LAYERS.stream().map(n -> "io.tensorckpt." + n + "..").toArray(String[]::new);
    for (int i = 0; i < packages.length - 1; i++) {
      noClasses()
          .that()
          .resideInAPackage(packages[i])
          .should()
          .dependOnClassesThat()
          .resideInAnyPackage(Arrays.copyOfRange(packages, i + 1, packages.length))
          .allowEmptyShould(true)
          .check(CLASSES);
    }
    classes().should().resideInAnyPackage(packages).check(CLASSES);
  }

  @Test
  void packagesHaveNoCycles() {
    slices().matching("io.tensorckpt.(**)").should().beFreeOfCycles().check(CLASSES);
  }

  /** Rows are parsed into typed records where a view is declared, and nowhere else. */
  @Test
  void onlyViewsReadCellsByColumnName() {
    noClasses()
        .that()
        .resideOutsideOfPackage("io.tensorckpt.view")
        .should()
        .accessTargetWhere(
            describe(
                "reads a cell",
                access ->
                    access.getTargetOwner().isAssignableTo(ViewRow.class)
                        && access.getName().matches("has|get.*|find.*")))
        .check(CLASSES);
  }

  @Test
  void onlyTheSparkPackageKnowsSpark() {
    noClasses()
        .that()
        .resideOutsideOfPackage("io.tensorckpt.spark..")
        .should()
        .dependOnClassesThat()
        .resideInAnyPackage("org.apache.spark..", "scala..")
        .check(CLASSES);
  }

  /** A data source has to give its rows in Catalyst's classes, so those few count as public. */
  @Test
  void onlyOnePackageUsesSparksInternals() {
    String publicApi =
        "org.apache.spark.(TaskContext|SparkContext|api.java.*|broadcast.Broadcast|rdd.RDD|util.SerializableConfiguration"
            + "|unsafe.types.UTF8String|sql.(\\w+|(api.java|connector|sources|types|util)\\..*)"
            + "|sql.catalyst.(InternalRow|analysis.NoSuchFunctionException|util.(Array|GenericArray|Map|ArrayBasedMap)Data"
            + "|expressions.(GenericInternalRow|UnsafeArrayData)))";
    noClasses()
        .that()
        .resideOutsideOfPackage("io.tensorckpt.spark.internal..")
        .should()
        .dependOnClassesThat(
            describe(
                "are Spark's internals",
                type ->
                    type.getName().startsWith("org.apache.spark.")
                        && !type.getName().matches(publicApi)))
        .orShould()
        .accessTargetWhere(
            describe(
                "is marked unstable",
                access ->
                    access
                        .getName()
                        .matches(
                            "sessionState|sharedState|queryExecution|experimental|taskMetrics")))
        .check(CLASSES);
  }

  /** The manual shows these, so programs depend on them. All else that is public is internal. */
  @Test
  void theDocumentedNamesStay() {
    Map.ofEntries(
            Map.entry(
                "spark.Tensorckpt",
                "on option options read stats diff consecutive findings summary report"),
            Map.entry("spark.TensorckptExtensions", "apply"),
            Map.entry("spark.report.DefaultSource", "createRelation"),
            Map.entry("spark.relatives.DefaultSource", "createRelation"),
            Map.entry("report.Report", "text html page"),
            Map.entry(
                "kernel.Kernels",
                "matmul im2col conv add cast transpose reshape values of norms singularValues"),
            Map.entry("kernel.ConvAttributes", "parse"),
            Map.entry("kernel.SingularValues", "top"),
            Map.entry("kernel.Values", "of minus"),
            Map.entry("checkpoint.NameTree", "unflatten"),
            Map.entry("tensor.Tensor", "dtype shape data"))
        .forEach((type, methods) ->
            assertThat(CLASSES.get("io.tensorckpt." + type).reflect().getMethods())
                .extracting(Method::getName)
                .contains(methods.split(" ", -1)));
  }

  /**
   * The compiler may write this name by itself, as the common supertype of two of Spark's classes.
   */
  @Test
  void noClassNamesWhatOnlyScala212Has() throws IOException {
    try (Stream<Path> files = Files.walk(Path.of("target/classes"))) {
      for (Path file : files.filter(Files::isRegularFile).toList()) {
        assertThat(
                Files.readString(file, StandardCharsets.ISO_8859_1).contains("scala/Serializable"))
            .as(file.toString())
            .isFalse();
      }
    }
  }

  @Test
  void onlyVectorClassesNeedTheVectorApi() {
    noClasses()
        .that()
        .haveNameNotMatching("io\\.tensorckpt\\.simd\\.Vector\\w*(\\$.*)?")
        .should()
        .dependOnClassesThat()
        .resideInAPackage("jdk.incubator.vector..")
        .check(CLASSES);
  }

  /** With two lengths of one lane type in use, the JIT boxes both, at ten times the cost. */
  @Test
  void arithmeticUsesOneLengthOfVector() {
    noClasses()
        .should()
        .accessTargetWhere(
            describe(
                "another species of floats, doubles, ints or shorts",
                access ->
                    access
                        .getTarget()
                        .getFullName()
                        .matches(
                            ".*((Float|Double|Int|Short)Vector.SPECIES_\\d+|VectorSpecies.of.*)")))
        .check(CLASSES);
  }
}
