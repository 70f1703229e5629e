package io.tensorckpt.io;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.testing.Rows;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class HubSettingsTest {
  @TempDir Path directory;

  private HubSettings createSettings(String... assignments) {
    Map<String, String> variables = new HashMap<>(Rows.parseOptions(assignments));
    variables.put("HF_HOME", directory.toString());
    return new HubSettings(new Configuration(false), new HttpEnvironment(variables::get));
  }

  @ParameterizedTest
  @CsvSource({
    "OTHER=1, Bearer saved",
    "HUGGING_FACE_HUB_TOKEN=old, Bearer old",
    "HUGGING_FACE_HUB_TOKEN=old HF_TOKEN=new, Bearer new",
    "HF_TOKEN=new HF_HUB_DISABLE_IMPLICIT_TOKEN=yes, ''",
    "HF_TOKEN=new HF_PROFILE=work, Bearer profile",
    "HF_TOKEN=new HF_PROFILE=absent, ''"
  })
  void selectsToken(String assignments, String expectedHeader) throws IOException {
    Files.writeString(directory.resolve("token"), "saved\n");
    Files.writeString(
        directory.resolve("stored_tokens"),
        "[work]\nhf_token = other\n\n[oauth-work]\nexpires_at = 1\nhf_token = profile\n");
    assertThat(createSettings(assignments.split(" ")).getCredentials().authorization())
        .isEqualTo(expectedHeader);
  }

  @Test
  void readsTimeoutsCacheAndOfflineMode() {
    HubSettings settings =
        createSettings(
            "HF_HUB_ETAG_TIMEOUT=1500000000000000000000",
            "HF_HUB_DOWNLOAD_TIMEOUT=300",
            "HUGGINGFACE_HUB_CACHE=${HF_HOME}/legacy",
            "TRANSFORMERS_OFFLINE=1");
    assertThat(settings.getMetadataTimeout()).hasDays(1);
    assertThat(settings.getDownloadTimeout()).hasSeconds(300);
    assertThat(settings.getCacheDirectory()).isEqualTo(directory.resolve("legacy"));
    assertThat(settings.isOffline()).isTrue();
    assertThatThrownBy(() -> createSettings("HF_HUB_DOWNLOAD_TIMEOUT=soon"))
        .hasMessageContaining("HF_HUB_DOWNLOAD_TIMEOUT");
  }

  @ParameterizedTest
  @CsvSource({
    "hf://models/o/n/a b, /api/models/o/n/tree/main, /o/n/resolve/main/a%20b, models--o--n",
    "hf://datasets/o/n@v1/d/f, /api/datasets/o/n/tree/v1, /datasets/o/n/resolve/v1/d/f, datasets--o--n",
    "hf://spaces/o/n@a+b/f, /api/spaces/o/n/tree/a%2Bb, /spaces/o/n/resolve/a+b/f, spaces--o--n"
  })
  void parsesRepositoryType(String path, String apiPath, String downloadPath, String cacheName)
      throws IOException {
    HubLocation location = HubLocation.parse(path);
    assertThat(
            List.of(
                location.getApiPath("tree"), location.getDownloadPath(), location.getCacheName()))
        .containsExactly(apiPath, downloadPath, cacheName);
  }

  @ParameterizedTest
  @ValueSource(strings = {"hf://datasets/name", "hf://buckets/org/name", "hf://../name"})
  void rejectsPathWithoutRepository(String path) {
    assertThatThrownBy(() -> HubLocation.parse(path)).hasMessageContaining("ORG/NAME");
  }
}
