# A whole fleet in containers, with Prometheus and Grafana. See docs/deployment.md.
#
#   docker compose -f docker-compose.kafka.yml up --build --wait

name: parl

x-environment: &environment
  PARL_KAFKA: kafka:19092
  PARL_REDIS: redis://redis:6379
  PARL_READY_FILE: /tmp/parl-ready
  PARL_METRICS_HOST: 0.0.0.0

x-project: &project
  type: bind
  source: ${PROJECT_DIR:-./examples/shop}
  target: /app
  read_only: true

x-service: &service
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 40s # drain_timeout_ms, then a last commit.
  working_dir: /app
  volumes: [*project]
  # Empty at each start, so that a killed service's ready file doesn't vouch for the next one.
  tmpfs: ["/tmp:mode=1777"]
  depends_on:
    kafka: { condition: service_healthy }
    redis: { condition: service_healthy }
  healthcheck:
    test: [CMD, test, -f, /tmp/parl-ready]
    interval: 2s
    timeout: 2s
    retries: 3
    start_period: 60s

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    stop_grace_period: 30s
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      CLUSTER_ID: cGFybC1sb2NhbC1zdGFjaw
      KAFKA_HEAP_OPTS: -Xms128m -Xmx512m
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # A broker tells clients where to find it, so containers and the host each need a listener.
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:${KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      # The rest is ONE_NODE of client/parl/stack/kafka.py; a test keeps the two equal.
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "4"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS: "300"
      KAFKA_BROKER_HEARTBEAT_INTERVAL_MS: "1000"
      KAFKA_METADATA_MAX_IDLE_INTERVAL_MS: "0"
      KAFKA_BROKER_SESSION_TIMEOUT_MS: "4000"
      KAFKA_LOG_CLEANER_DEDUPE_BUFFER_SIZE: "16777216"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      retries: 4
      start_period: 60s

  redis:
    image: redis:8.2-alpine
    restart: unless-stopped
    command: >-
      redis-server --save "" --appendonly yes --appendfsync always --maxmemory-policy noeviction
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      # redis-cli exits with 0 on an error reply, such as the one given while the data loads.
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      timeout: 2s
      retries: 5
      start_period: 30s

  orchestrator:
    <<: *service
    command: [serve, orchestrator]
    environment: { <<: *environment, PARL_METRICS_PORT: "9464" }

  planner:
    <<: *service
    command: [serve, planner]
    environment:
      <<: *environment
      PARL_METRICS_PORT: "9465"
      # Taken from the shell, and left unset when the shell has none.
      PARL_MODEL:
      PARL_MODEL_URL:
      PARL_MODEL_API_KEY:

  executor-python:
    <<: *service
    command: [serve, executor-python]
    environment: { <<: *environment, PARL_METRICS_PORT: "9466" }

  executor-http:
    <<: *service
    command: [serve, executor-http]
    environment: { <<: *environment, PARL_METRICS_PORT: "9467" }

  executor-mcp:
    <<: *service
    command: [serve, executor-mcp]
    environment: { <<: *environment, PARL_METRICS_PORT: "9468" }

  executor-wasm:
    <<: *service
    command: [serve, executor-wasm]
    environment: { <<: *environment, PARL_METRICS_PORT: "9469" }
    # Agents' snapshots take up to wasm_snapshot_mb there, and Docker's default is 64 MB.
    shm_size: 640m

  gateway:
    <<: *service
    command: [serve, gateway]
    environment:
      <<: *environment
      PARL_GATEWAY_HOST: 0.0.0.0
      PARL_JWT_SECRET_FILE: /data/jwt-secret # Made at the first start.
    ports: ["127.0.0.1:${GATEWAY_PORT:-8080}:8080"]
    volumes: [*project, "gateway:/data"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - ./deploy/compose/targets.json:/etc/prometheus/targets.json:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
      timeout: 5s
      retries: 5
      start_period: 30s

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    environment:
      # Anyone on this machine may look, and nobody can sign in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/parl.json
    volumes:
      - ./deploy/compose/datasources.yml:/etc/grafana/provisioning/datasources/parl.yml:ro
      - ./deploy/compose/dashboards.yml:/etc/grafana/provisioning/dashboards/parl.yml:ro
      - ./deploy/grafana:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: { condition: service_healthy }
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      timeout: 5s
      retries: 5
      start_period: 60s

volumes:
  kafka:
  redis:
  gateway:
  prometheus:
  grafana:
