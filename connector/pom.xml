<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.tensorckpt</groupId>
    <artifactId>tensorckpt-parent</artifactId>
    <version>0.3.0</version>
  </parent>

  <artifactId>tensorckpt-spark</artifactId>
  <name>tensorckpt connector</name>

  <properties>
    <maven.deploy.skip>false</maven.deploy.skip>
    <!-- Not target/ itself, where tensorckpt-spark-*.jar must match one jar. -->
    <release.directory>${project.build.directory}/release</release.directory>
  </properties>

  <dependencies>
    <!-- Shaded into the jar with its libraries, and optional so that no user inherits them. -->
    <dependency>
      <groupId>io.tensorckpt</groupId>
      <artifactId>tensorckpt-core</artifactId>
      <version>${project.version}</version>
      <optional>true</optional>
    </dependency>

    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql_2.12</artifactId>
      <version>${spark.oldest.version}</version>
      <scope>provided</scope>
    </dependency>

    <dependency>
      <groupId>com.tngtech.archunit</groupId>
      <artifactId>archunit</artifactId>
      <version>1.5.1</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <resources>
      <resource>
        <directory>src/main/resources</directory>
      </resource>
      <resource>
        <directory>..</directory>
        <targetPath>META-INF</targetPath>
        <includes>
          <include>LICENSE</include>
          <include>NOTICE</include>
        </includes>
      </resource>
    </resources>

    <!-- The files that only a repository needs are built after the phase "package", which so stays quick. Collecting,
         packing and signing them have a phase each, since a profile changes the order of plugins within a phase. -->
    <plugins>
      <plugin>
        <artifactId>maven-antrun-plugin</artifactId>
        <executions>
          <execution>
            <id>delete-other-versions</id>
            <phase>prepare-package</phase>
            <goals>
              <goal>run</goal>
            </goals>
            <configuration>
              <target>
                <delete>
                  <fileset dir="${project.build.directory}" includes="*.jar release/*.jar"
                           excludes="**/*${project.build.finalName}*"/>
                </delete>
              </target>
            </configuration>
          </execution>
          <execution>
            <id>collect-sources</id>
            <phase>pre-integration-test</phase>
            <goals>
              <goal>run</goal>
            </goals>
            <configuration>
              <target>
                <sync todir="${release.directory}/sources">
                  <fileset dir="../core/src/main/java"/>
                  <fileset dir="../core/src/main/resources"/>
                  <fileset dir="src/main/java"/>
                  <fileset dir="src/main/resources"/>
                </sync>
              </target>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <configuration>
          <!-- Otherwise a second build would shade the shaded jar. -->
          <forceCreation>true</forceCreation>
        </configuration>
        <executions>
          <execution>
            <id>sources</id>
            <phase>post-integration-test</phase>
            <goals>
              <goal>jar</goal>
            </goals>
            <configuration>
              <classifier>sources</classifier>
              <classesDirectory>${release.directory}/sources</classesDirectory>
              <outputDirectory>${release.directory}</outputDirectory>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-javadoc-plugin</artifactId>
        <version>3.12.0</version>
        <executions>
          <execution>
            <phase>post-integration-test</phase>
            <goals>
              <goal>jar</goal>
            </goals>
            <configuration>
              <sourcepath>${release.directory}/sources</sourcepath>
              <!-- The public API, which ArchitectureTest lists. -->
              <sourceFileIncludes>
                <include>io/tensorckpt/checkpoint/NameTree.java</include>
                <include>io/tensorckpt/kernel/ConvAttributes.java</include>
                <include>io/tensorckpt/kernel/Kernels.java</include>
                <include>io/tensorckpt/kernel/SingularValues.java</include>
                <include>io/tensorckpt/kernel/Values.java</include>
                <include>io/tensorckpt/report/Report.java</include>
                <include>io/tensorckpt/spark/Tensorckpt.java</include>
                <include>io/tensorckpt/spark/TensorckptExtensions.java</include>
                <include>io/tensorckpt/tensor/DType.java</include>
                <include>io/tensorckpt/tensor/Tensor.java</include>
              </sourceFileIncludes>
              <doclint>all,-missing</doclint>
              <additionalOptions>--add-modules=jdk.incubator.vector</additionalOptions>
              <quiet>true</quiet>
              <additionalJOptions>-J-XX:TieredStopAtLevel=1</additionalJOptions>
              <jarOutputDirectory>${release.directory}</jarOutputDirectory>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <!-- The published pom has no parent and no dependencies: each is shaded, or comes with Spark. -->
        <groupId>org.codehaus.mojo</groupId>
        <artifactId>flatten-maven-plugin</artifactId>
        <version>1.9.0</version>
        <executions>
          <execution>
            <phase>post-integration-test</phase>
            <goals>
              <goal>flatten</goal>
            </goals>
            <configuration>
              <flattenMode>ossrh</flattenMode>
              <pomElements>
                <dependencies>remove</dependencies>
                <profiles>remove</profiles>
              </pomElements>
              <outputDirectory>${release.directory}</outputDirectory>
              <flattenedPomFilename>pom.xml</flattenedPomFilename>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-shade-plugin</artifactId>
        <executions>
          <execution>
            <goals>
              <goal>shade</goal>
            </goals>
            <configuration>
              <createDependencyReducedPom>false</createDependencyReducedPom>
              <minimizeJar>true</minimizeJar>
              <filters>
                <filter>
                  <artifact>*:*</artifact>
                  <excludes>
                    <exclude>META-INF/maven/**</exclude>
                    <exclude>META-INF/versions/**</exclude>
                    <exclude>META-INF/services/com.fasterxml.*</exclude>
                    <exclude>module-info.class</exclude>
                    <exclude>google/**</exclude>
                    <exclude>org/apache/commons/codec/**/*.txt</exclude>
                  </excludes>
                </filter>
                <filter>
                  <!-- The command uses parts of it that the connector does not. -->
                  <artifact>io.tensorckpt:tensorckpt-core</artifact>
                  <includes>
                    <include>**</include>
                  </includes>
                </filter>
                <filter>
                  <!-- It picks its buffer class by reflection. -->
                  <artifact>org.msgpack:msgpack-core</artifact>
                  <includes>
                    <include>**</include>
                  </includes>
                </filter>
              </filters>
              <transformers>
                <transformer implementation="org.apache.maven.plugins.shade.resource.AppendingTransformer">
                  <resource>META-INF/NOTICE</resource>
                </transformer>
                <transformer implementation="org.apache.maven.plugins.shade.resource.AppendingTransformer">
                  <resource>META-INF/NOTICE.txt</resource>
                </transformer>
              </transformers>
              <relocations>
                <relocation>
                  <pattern>com.fasterxml.jackson</pattern>
                  <shadedPattern>io.tensorckpt.shaded.jackson</shadedPattern>
                </relocation>
                <relocation>
                  <pattern>com.google.protobuf</pattern>
                  <shadedPattern>io.tensorckpt.shaded.protobuf</shadedPattern>
                </relocation>
                <relocation>
                  <pattern>org.apache.commons</pattern>
                  <shadedPattern>io.tensorckpt.shaded.commons</shadedPattern>
                </relocation>
                <relocation>
                  <pattern>org.msgpack</pattern>
                  <shadedPattern>io.tensorckpt.shaded.msgpack</shadedPattern>
                </relocation>
                <relocation>
                  <pattern>org.yaml.snakeyaml</pattern>
                  <shadedPattern>io.tensorckpt.shaded.snakeyaml</shadedPattern>
                </relocation>
                <relocation>
                  <pattern>org.ejml</pattern>
                  <shadedPattern>io.tensorckpt.shaded.ejml</shadedPattern>
                </relocation>
                <relocation>
                  <!-- EJML bundles it. -->
                  <pattern>pabeles</pattern>
                  <shadedPattern>io.tensorckpt.shaded.pabeles</shadedPattern>
                </relocation>
              </relocations>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <!-- What Maven Central requires beyond the default build: the project's URL, and signatures. -->
    <profile>
      <id>release</id>
      <build>
        <plugins>
          <plugin>
            <artifactId>maven-enforcer-plugin</artifactId>
            <executions>
              <execution>
                <id>require-url</id>
                <goals>
                  <goal>enforce</goal>
                </goals>
                <configuration>
                  <rules>
                    <requireProperty>
                      <property>repository.url</property>
                      <regex>https://.+</regex>
                      <message>Set -Drepository.url to the https URL of the project's git repository</message>
                    </requireProperty>
                  </rules>
                </configuration>
              </execution>
            </executions>
          </plugin>
          <plugin>
            <artifactId>maven-gpg-plugin</artifactId>
            <version>3.2.8</version>
            <executions>
              <execution>
                <goals>
                  <goal>sign</goal>
                </goals>
              </execution>
            </executions>
          </plugin>
        </plugins>
      </build>
    </profile>
  </profiles>
</project>
