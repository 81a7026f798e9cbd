# Set POSTGRES_PASSWORD first, in the environment or in a file named .env.
# docker compose up                  PostgreSQL, Redis, the migration, the API and a CPU worker
# docker compose --profile gpu up    the same, with a worker for the first GPU
# docker compose exec api intarsia token create --role admin
name: intarsia

x-intarsia: &intarsia
  build: { context: ., target: cpu }
  init: true # reaps the compilers of a killed child process
  environment:
    INTARSIA_DATABASE_URL: postgresql://intarsia@postgres/intarsia
    INTARSIA_BROKER_URL: redis://redis:6379/0
    INTARSIA_BLOB_URL: file:///srv/intarsia/blobs
    INTARSIA_LOCK_DIR: /srv/intarsia/locks
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
  volumes:
    - blobs:/srv/intarsia/blobs
    - locks:/srv/intarsia/locks
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }
  restart: unless-stopped
  stop_grace_period: 30s

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: intarsia
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that first sets the database up answers on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, intarsia]
      interval: 2s
      retries: 30
    restart: unless-stopped

  redis:
    image: redis:7
    # Messages are only task ids, and the sweep sends lost ones again.
    command: [redis-server, --save, "", --appendonly, "no"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30
    restart: unless-stopped

  migrate:
    <<: *intarsia
    command: [db, upgrade]
    depends_on:
      postgres: { condition: service_healthy }
    restart: "no"

  api:
    <<: *intarsia
    command: [serve, --host, 0.0.0.0, --port, "8000", --workers, "0", --require-token]
    ports:
      - 127.0.0.1:8000:8000 # for other machines, put a proxy with TLS in front
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *intarsia
    command: [worker, --device, cpu]

  gpu-worker:
    <<: *intarsia
    profiles: [gpu]
    build: { context: ., target: cuda }
    command: [worker, --device, cuda]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

volumes:
  blobs:
  database:
  locks:
