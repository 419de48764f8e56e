# A cluster on one machine, with its frontend at 127.0.0.1:7233:
#   (set -C; umask 077; echo "POSTGRES_PASSWORD=$(openssl rand -hex 16)" > deploy/.env)  # Once.
#   docker compose --file deploy/compose.yaml up
name: tt-persist

x-role: &role
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  depends_on:
    postgres:
      condition: service_healthy
  environment:
    # Without TLS, as this network never leaves the machine. Remove the option for another database.
    TT_PERSIST_DB: postgresql://tt_persist@postgres/tt_persist?sslmode=disable
    PGPASSWORD: ${POSTGRES_PASSWORD:?set a password}
  entrypoint:
    - tt-persist
    - serve
    - --ip=0.0.0.0
    - --log-format=json
    - --metrics-ip=0.0.0.0
    - --metrics-port=9090

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: tt_persist
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set a password}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tt_persist]
      interval: 1s
      retries: 60
    volumes:
      - postgres:/var/lib/postgresql/data

  frontend:
    <<: *role
    # Published on loopback only. Before you widen that, replace the flag with TLS and JWT.
    command: [--service=frontend, --allow-unauthenticated]
    ports:
      - 127.0.0.1:7233:7233

  history:
    <<: *role
    command: [--service=history]
    deploy:
      replicas: 2

  matching:
    <<: *role
    command: [--service=matching]
    deploy:
      replicas: 2

  worker:
    <<: *role
    command: [--service=worker]

volumes:
  postgres:
