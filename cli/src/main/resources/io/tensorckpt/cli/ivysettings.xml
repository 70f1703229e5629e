<ivysettings>
  <settings defaultResolver="maven"/>
  <caches defaultCacheDir="${tensorckpt.cache}/ivy" useOrigin="true" lockStrategy="artifact-lock-nio"/>
  <resolvers>
    <chain name="maven" returnFirst="true" dual="true">
      <filesystem name="local" m2compatible="true">
        <ivy pattern="${user.home}/.m2/repository/[organisation]/[module]/[revision]/[module]-[revision].pom"/>
        <artifact pattern="${user.home}/.m2/repository/[organisation]/[module]/[revision]/[artifact]-[revision](-[classifier]).[ext]"/>
      </filesystem>
      <ibiblio name="central" m2compatible="true"/>
    </chain>
  </resolvers>
</ivysettings>
