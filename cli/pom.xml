<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.tensorckpt</groupId>
    <artifactId>tensorckpt-parent</artifactId>
    <version>0.3.0</version>
  </parent>

  <artifactId>tensorckpt-cli</artifactId>
  <name>tensorckpt command</name>

  <properties>
    <picocli.version>4.7.7</picocli.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>io.tensorckpt</groupId>
      <artifactId>tensorckpt-spark</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>info.picocli</groupId>
      <artifactId>picocli</artifactId>
      <version>${picocli.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql_2.13</artifactId>
      <version>${spark.version}</version>
      <scope>provided</scope>
    </dependency>
  </dependencies>

  <build>
    <finalName>tensorckpt-cli</finalName>
    <plugins>
      <plugin>
        <!-- The JVM cannot archive picocli's Java 5 bytecode once it is linked, so the jar gets a build of its sources. -->
        <artifactId>maven-compiler-plugin</artifactId>
        <executions>
          <execution>
            <id>compile-picocli</id>
            <phase>prepare-package</phase>
            <goals>
              <goal>compile</goal>
            </goals>
            <configuration>
              <compileSourceRoots>${project.build.directory}/picocli-sources</compileSourceRoots>
              <proc>none</proc>
              <showWarnings>false</showWarnings>
              <failOnWarning>false</failOnWarning>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <configuration>
          <!-- Otherwise a second build would shade the shaded jar. -->
          <forceCreation>true</forceCreation>
          <archive>
            <manifest>
              <mainClass>io.tensorckpt.cli.Main</mainClass>
            </manifest>
          </archive>
        </configuration>
      </plugin>
      <plugin>
        <!-- The command, the connector and picocli in one jar: all that spark-submit needs. -->
        <artifactId>maven-shade-plugin</artifactId>
        <executions>
          <execution>
            <goals>
              <goal>shade</goal>
            </goals>
            <configuration>
              <createDependencyReducedPom>false</createDependencyReducedPom>
              <artifactSet>
                <excludes>info.picocli:picocli</excludes>
              </artifactSet>
              <filters>
                <filter>
                  <artifact>*:*</artifact>
                  <excludes>
                    <exclude>META-INF/maven/**</exclude>
                    <exclude>META-INF/versions/**</exclude>
                  </excludes>
                </filter>
              </filters>
              <relocations>
                <!-- Python puts this jar on Spark's class path. The includes leave picocli's property names alone. -->
                <relocation>
                  <pattern>picocli</pattern>
                  <shadedPattern>io.tensorckpt.shaded.picocli</shadedPattern>
                  <includes>
                    <include>picocli.CommandLine*</include>
                  </includes>
                </relocation>
              </relocations>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <executions>
          <execution>
            <id>unpack-picocli</id>
            <phase>generate-sources</phase>
            <goals>
              <goal>unpack</goal>
            </goals>
            <configuration>
              <artifactItems>
                <artifactItem>
                  <groupId>info.picocli</groupId>
                  <artifactId>picocli</artifactId>
                  <version>${picocli.version}</version>
                  <classifier>sources</classifier>
                  <includes>picocli/CommandLine.java</includes>
                  <outputDirectory>${project.build.directory}/picocli-sources</outputDirectory>
                </artifactItem>
              </artifactItems>
            </configuration>
          </execution>
          <execution>
            <!-- Written last, so that bin/tensorckpt can take it as the mark of a finished build. -->
            <phase>package</phase>
            <goals>
              <goal>build-classpath</goal>
            </goals>
            <configuration>
              <includeScope>provided</includeScope>
              <regenerateFile>true</regenerateFile>
              <outputFile>${project.build.directory}/spark.classpath</outputFile>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <configuration>
          <argLine>${test.jvm.options} ${spark.jvm.options} --add-modules=jdk.incubator.vector -XX:TieredStopAtLevel=1</argLine>
          <!-- The command must work without these. -->
          <classpathDependencyExcludes>
            <exclude>org.apache.spark:*</exclude>
            <exclude>org.scala-lang:*</exclude>
          </classpathDependencyExcludes>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
