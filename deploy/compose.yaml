# A server and three workers on one machine. See docs/cluster.md.
name: journeyman

x-journeyman: &journeyman
  build: { context: .., dockerfile: deploy/Dockerfile }
  restart: unless-stopped
  stop_grace_period: 30s # longer than --drain
  volumes: ["${AGENTS:?Set AGENTS to the folder with agent.yaml}:/agents:ro"]
  env_file: [{ path: models.env, required: false }] # such as JOURNEYMAN_MODEL and its key
  environment:
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
  depends_on:
    postgres: { condition: service_healthy }
    temporal: { condition: service_healthy }

services:
  server:
    <<: *journeyman
    command: >-
      serve --host 0.0.0.0 --agent agent.yaml --temporal temporal:7233
      --journal postgresql://journeyman@postgres/journeyman
    ports: ["127.0.0.1:8000:8000"]

  worker:
    <<: *journeyman
    command: >-
      worker --agent agent.yaml --temporal temporal:7233
      --journal postgresql://journeyman@postgres/journeyman
    deploy: { replicas: 3 }

  postgres:
    image: pgvector/pgvector:pg18
    restart: unless-stopped
    command: postgres -c max_connections=200
    environment:
      POSTGRES_USER: journeyman
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck: { test: "pg_isready -h 127.0.0.1 -U journeyman", interval: 2s, retries: 30 }

  # The development server, which forgets all when it stops. The server then hands each
  # unfinished run over again. For more than a trial, use a real Temporal service.
  temporal:
    image: temporalio/temporal
    restart: unless-stopped
    command: server start-dev --headless --ip 0.0.0.0
    environment:
      TEMPORAL_VERSION_CHECK_DISABLED: "1"
    healthcheck: { test: "temporal operator namespace describe -n default", interval: 2s, retries: 30 }

volumes:
  postgres:
