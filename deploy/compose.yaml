# See docs/guides/deploy.md. Every port is published on loopback only.
name: treadle

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# Dask has no passwords, so none of its ports is published.
x-dask: &dask
  <<: *confined
  profiles: [dask]
  build:
    context: ..
    target: dask
    args:
      PACKAGES: ${PACKAGES:-}
  environment:
    DASK_SCHEDULER_ADDRESS: tcp://dask-scheduler:8786
  networks: [dask]
  volumes:
    - ${DASK_FILES:-..}:/work:ro
  working_dir: /work

services:
  treadle:
    <<: *confined
    build:
      context: ..
      target: server
      args:
        PACKAGES: ${PACKAGES:-}
    command: ["--drain-grace=10"]
    environment:
      # `treadle` is the name by which the other services reach it.
      TREADLE_TLS_GENERATE: localhost,127.0.0.1,treadle
      TREADLE_SCRAPE_DIR: /var/lib/treadle-scrape
    ports:
      - 127.0.0.1:${GRPC_PORT:-7311}:7311
      - 127.0.0.1:${HTTP_PORT:-7312}:7312
    volumes:
      - data:/var/lib/treadle
      - scrape:/var/lib/treadle-scrape
    read_only: true
    tmpfs: ["/tmp:exec,mode=1777"]
    stop_grace_period: 20s
    restart: unless-stopped

  loadtest:
    <<: *confined
    profiles: [loadtest]
    build:
      context: ..
      target: loadtest
    entrypoint:
      - tini
      - -s
      - --
      - /opt/loadtest/bin/treadle-loadtest
      - --address=treadle:7311
      - --token-file=/var/lib/treadle/credentials/token
      - --ca-file=/var/lib/treadle/credentials/cert.pem
    command: ["20"]
    volumes:
      - data:/var/lib/treadle:ro
    depends_on:
      treadle: { condition: service_healthy }

  prometheus:
    <<: *confined
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090
    volumes:
      - ./monitoring/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - scrape:/var/lib/treadle-scrape:ro
      - metrics:/prometheus
    depends_on:
      treadle: { condition: service_healthy }
    restart: unless-stopped

  grafana:
    <<: *confined
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      # Anyone on this host may look, and there is no account with a known password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/treadle.json
    ports:
      - 127.0.0.1:${GRAFANA_PORT:-3000}:3000
    volumes:
      - ./monitoring/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/treadle.yaml:ro
      - ./grafana-dashboard.json:/etc/grafana/dashboards/treadle.json:ro
    depends_on: [prometheus]
    restart: unless-stopped

  dask-scheduler:
    <<: *dask
    command: [dask, scheduler, --host=dask-scheduler, --no-dashboard]

  dask-worker:
    <<: *dask
    command: [dask, worker, --no-dashboard]
    deploy:
      replicas: ${DASK_WORKERS:-2}
    depends_on: [dask-scheduler]

  dask-client:
    <<: *dask
    profiles: [dask-client]
    command: [python]

networks:
  dask:

volumes:
  data:
  scrape:
  metrics:
