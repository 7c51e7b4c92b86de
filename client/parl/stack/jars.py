"""Apache Kafka's jars, fetched once through Maven."""

import os
from pathlib import Path

from parl_infra.programs import cache
from parl_infra.programs.child import Child, say
from parl_infra.programs.install import JAVA, MAVEN
from parl_schemas.errors import ParlError

KAFKA_VERSION = "4.4.0"

# Kafka logs nothing without an slf4j binding.
_POM = f"""\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>parl</groupId>
  <artifactId>kafka-jars</artifactId>
  <version>{KAFKA_VERSION}</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""


def kafka_jars() -> Path:
    """The folder that holds the broker's class path."""
    return cache.install(f"kafka-{KAFKA_VERSION}", _fetch) / "lib"


def _fetch(folder: Path) -> None:
    java, maven = JAVA.require(), MAVEN.require()
    say(f"Fetching Apache Kafka {KAFKA_VERSION} through Maven into {folder}")
    folder.mkdir()
    (folder / "pom.xml").write_text(_POM)
    # Maven must run on the Java that we found, which may be in the cache.
    env = {key: value for key, value in os.environ.items() if key != "JAVA_HOME"}
    env["PATH"] = os.pathsep.join([str(java.parent), *os.get_exec_path()])
    command = [str(maven), "--batch-mode", "dependency:copy-dependencies", "-DoutputDirectory=lib"]
    log = folder / "maven.log"
    fetch = Child("Maven", command, env=env, log=log, cwd=folder)
    try:
        fetch.finish()
    except ParlError as error:  # Maven's last lines are the same whatever went wrong.
        raise ParlError(
            f"Maven could not fetch Kafka {KAFKA_VERSION}; see {log}. Check the network and, "
            f"behind a proxy, ~/.m2/settings.xml and that {java} trusts the proxy's certificate"
        ) from error
