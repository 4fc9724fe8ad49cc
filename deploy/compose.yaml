# The demo with everything around it: docker compose -f deploy/compose.yaml up --build
# Grafana is on http://127.0.0.1:3000, Prometheus on port 9090 and the status page on port 19780.
# Nothing is kept after `down --volumes`. The password is for this demo only: PostgreSQL is not published.
name: fairness-exporter

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: fairness
      POSTGRES_PASSWORD: demo
    healthcheck:
      # Over TCP, because the image's set-up runs a temporary server on the socket first.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=fairness]
      interval: 2s
      retries: 30

  demo:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command:
      - demo
      - --listen=0.0.0.0:19780
      - --state=postgresql://fairness:demo@postgres/fairness
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ports: ["127.0.0.1:19780:19780"]
    depends_on:
      postgres: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/fairness-dashboards/fairness-overview.json
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/fairness-dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
