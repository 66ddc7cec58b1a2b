# Baton on one host, with Prometheus and Grafana. It needs four secrets: see docs/guides/deploy.md.
name: baton

x-environment: &environment
  BATON_NATS__PASSWORD: ${NATS_PASSWORD:?}

x-service: &service
  image: ${BATON_IMAGE:-baton:0.2.0}
  pull_policy: never
  working_dir: /etc/baton
  environment: *environment
  volumes: [./compose/baton:/etc/baton:ro]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  restart: unless-stopped
  stop_grace_period: 40s
  depends_on: [nats]
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9464/readyz')"]
    start_period: 60s

x-database: &database
  PGPASSWORD: ${POSTGRES_PASSWORD:?}

services:
  gateway:
    <<: *service
    build: {context: .., dockerfile: infra/Dockerfile}
    command: [serve, gateway]
    environment:
      <<: [*environment, *database]
      BATON_GATEWAY__BOOTSTRAP_KEY: ${BATON_API_KEY:?}
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080"]
  planner:
    <<: *service
    command: [serve, planner]
  executor:
    <<: *service
    command: [serve, executor]
  verifier:
    <<: *service
    command: [serve, verifier]
  memory:
    <<: *service
    command: [serve, memory]
    environment:
      <<: [*environment, *database]
  recorder:
    <<: *service
    command: [serve, recorder]
    environment:
      <<: [*environment, *database]
  inference:
    <<: *service
    command: [serve, inference]
    volumes: [./compose/baton:/etc/baton:ro, models:/var/lib/baton]

  nats:
    image: ${NATS_IMAGE:-nats:2.15.1-alpine}
    command: [--config, /etc/nats/nats.conf]
    environment:
      # NATS parses a variable as configuration, where a bare 5k is a number.
      QUOTED_PASSWORD: '"${NATS_PASSWORD:?}"'
      # A duration such as 2m is faster, but a power cut then loses acknowledged tasks.
      SYNC_INTERVAL: '"${NATS_SYNC_INTERVAL:-always}"'
    volumes: [./compose/nats.conf:/etc/nats/nats.conf:ro, nats:/data]
    restart: unless-stopped
  postgres:
    image: ${POSTGRES_IMAGE:-pgvector/pgvector:pg18}
    environment:
      POSTGRES_USER: baton
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: [postgres:/var/lib/postgresql]
    shm_size: 1g
    restart: unless-stopped

  # It asks for no password, so it has no port of its own. Query it through Grafana.
  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    volumes:
      - ./compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    restart: unless-stopped
  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./compose/grafana-datasources.yaml:/etc/grafana/provisioning/datasources/baton.yaml:ro
      - ./compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/baton.yaml:ro
      - ./monitoring/dashboard.json:/etc/grafana/dashboards/baton.json:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

volumes:
  models:
  nats:
  postgres:
  prometheus:
