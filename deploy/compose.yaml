# The whole stack on one machine, with a simulated fleet. docs/operations/deploy.md says how to start it.
name: divmon

x-hardened: &hardened
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-settings: &settings
  DIVMON_BROKER: kafka:19092
  DIVMON_CONFIG: /etc/divmon/divmon.toml
  DIVMON_HTTP_HOST: 0.0.0.0

x-divmon: &divmon
  <<: *hardened
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]
  stop_grace_period: 20s
  environment: *settings
  volumes:
    - ./divmon.toml:/etc/divmon/divmon.toml:ro
  depends_on:
    kafka:
      condition: service_healthy

services:
  kafka:
    <<: *hardened
    image: apache/kafka:3.9.1
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_LISTENERS: HOST://:9092,STACK://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,STACK://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,STACK:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # A topic that a producer made by accident would lack the monitor's partition count and compaction.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      # With one broker, groups and transactions fail at the default of three replicas.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 15s
      timeout: 15s
      start_period: 90s

  worker:
    <<: *divmon
    command: [run]
    healthcheck: &ready
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9464/readyz', timeout=4)"]
      interval: 10s
      timeout: 5s
      start_period: 60s

  # A second worker, which also takes OpenTelemetry traces and records over HTTP.
  intake:
    <<: *divmon
    command: [run, --otlp-grpc-port, "4317", --otlp-port, "4318"]
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    environment:
      <<: *settings
      # Agents hold this token, so it is not the live page's, which can review flags.
      DIVMON_HTTP_TOKEN: ${OTLP_TOKEN:?put a secret of your own in deploy/.env; see docs/operations/deploy.md}
    networks:
      default:
        aliases: [worker] # the name by which Prometheus finds workers
    healthcheck: *ready

  ui:
    <<: *divmon
    command: [ui]
    ports: ["127.0.0.1:9465:9465"]
    environment:
      <<: *settings
      DIVMON_HTTP_TOKEN: ${DIVMON_HTTP_TOKEN:?put a secret of your own in deploy/.env; see docs/operations/deploy.md}
    depends_on:
      worker:
        condition: service_healthy

  fleet:
    <<: *divmon
    command: [demo, --fleet-only]
    depends_on:
      worker:
        condition: service_healthy

  prometheus:
    <<: *hardened
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *hardened
    image: grafana/grafana:12.2.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?put a secret of your own in deploy/.env; see docs/operations/deploy.md}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      # Escapes a double quote in an agent's name, where a query uses it.
      GF_FEATURE_TOGGLES_ENABLE: prometheusSpecialCharsInLabelValues
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]

volumes:
  kafka:
  prometheus:
  grafana:
