# A team's deployment. docs/deployment.md explains it.
#   docker/make-secrets > .env && docker compose up --build --detach
name: backspan

x-service: &service
  build: { context: ., dockerfile: docker/server.Dockerfile }
  restart: unless-stopped
  init: true
  volumes: [data:/data]
  networks: [storage, work]
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }

x-settings: &settings
  BACKSPAN_DATABASE_URL: postgresql://backspan:${POSTGRES_PASSWORD:?Run docker/make-secrets > .env}@postgres:5432/backspan
  BACKSPAN_BROKER_URL: redis://:${REDIS_PASSWORD:?Run docker/make-secrets > .env}@redis:6379/0
  BACKSPAN_DATA_DIR: /data
  BACKSPAN_LOG_FORMAT: json
  # A name with no value is taken from .env, if that has it.
  BACKSPAN_BLOB_URL:
  AWS_ENDPOINT_URL:
  AWS_ENDPOINT_URL_S3:
  AWS_REGION:
  AWS_DEFAULT_REGION:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_PROFILE:
  AWS_CONFIG_FILE:
  AWS_SHARED_CREDENTIALS_FILE:
  AWS_ROLE_ARN:
  AWS_WEB_IDENTITY_TOKEN_FILE:
  AWS_CA_BUNDLE:
  AWS_REQUEST_CHECKSUM_CALCULATION:
  AWS_RESPONSE_CHECKSUM_VALIDATION:
  AWS_EC2_METADATA_DISABLED:

x-lately-healthy: &lately-healthy
  test: [CMD-SHELL, find /tmp/healthy -mmin -1 | grep -q .]
  interval: 15s
  start_period: 60s

# A worker runs users' code, so it has no route to the database, and in Redis can only take job ids.
x-worker: &worker
  restart: unless-stopped
  init: true
  # Docker gives the variables below to the init process and to each health check. Those stay root's, so that a job
  # cannot read them, and the worker itself runs as the image's user.
  user: root
  entrypoint: [setpriv, --reuid=1000, --regid=1000, --clear-groups, --]
  cap_drop: [ALL]
  cap_add: [SETUID, SETGID, KILL]
  security_opt: ["no-new-privileges:true"]
  networks: [work]
  # DataLoader workers pass batches through shared memory.
  shm_size: 8gb
  stop_grace_period: 30s
  environment:
    HOME: /home/backspan
    # A job can write to the home folder, and must not get its code into the next worker that way.
    PYTHONNOUSERSITE: "1"
    BACKSPAN_SERVER: http://server:8000
    BACKSPAN_TOKEN: ${WORKER_TOKEN:?Run docker/make-secrets > .env}
    BACKSPAN_BROKER_URL: redis://worker:${REDIS_WORKER_PASSWORD:?Run docker/make-secrets > .env}@redis:6379/0
    BACKSPAN_LOG_FORMAT: json
    BACKSPAN_HEALTH_FILE: /tmp/healthy
  healthcheck: *lately-healthy
  depends_on:
    server: { condition: service_healthy }

services:
  server:
    <<: *service
    command: [backspan, serve, --host, 0.0.0.0, --port, "8000", --no-worker]
    ports: ["${BACKSPAN_PUBLISH:-8000}:8000"]
    environment:
      <<: *settings
      BACKSPAN_OWNER_TOKEN: "false"
      BACKSPAN_WORKER_TOKEN: ${WORKER_TOKEN:?Run docker/make-secrets > .env}
      BACKSPAN_ALLOWED_HOSTS: '["server", "${BACKSPAN_PUBLIC_HOST:-localhost}"]'
      BACKSPAN_ROOT_PATH:
      BACKSPAN_RETENTION_DAYS:
      BACKSPAN_MAX_UPLOAD_BYTES:
      BACKSPAN_SESSION_DAYS:
      BACKSPAN_PROXY_USER_HEADER:
      BACKSPAN_PROXY_SECRET:
      BACKSPAN_TRUSTED_PROXIES:
      BACKSPAN_ALERT_HOSTS:
      BACKSPAN_PUBLIC_URL:
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/api/v1/health', trust_env=False).raise_for_status()"]
      interval: 10s
      start_period: 60s

  ingest:
    <<: *service
    command: [backspan, ingest]
    environment:
      <<: *settings
      BACKSPAN_HEALTH_FILE: /tmp/healthy
    healthcheck: *lately-healthy

  worker:
    <<: *worker
    build:
      context: .
      dockerfile: docker/worker.Dockerfile
      args: { TORCH_INDEX: "https://download.pytorch.org/whl/cpu" }
    command: [backspan, worker, --name, cpu]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      dockerfile: docker/worker.Dockerfile
      args:
        TORCH_INDEX: ${GPU_TORCH_INDEX:-https://pypi.org/simple}
        TORCH_VERSION: ${GPU_TORCH_VERSION:-2.13.0}
    command: [backspan, worker, --name, gpu, --pool, gpu]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

  postgres:
    image: postgres:17
    restart: unless-stopped
    user: postgres
    networks: [storage]
    volumes: [postgres:/var/lib/postgresql/data]
    environment:
      POSTGRES_USER: backspan
      POSTGRES_DB: backspan
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Run docker/make-secrets > .env}
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, backspan]
      interval: 5s
      start_period: 30s

  # Redis holds only ids, which the server sends again if they are lost, so it keeps nothing on disk.
  redis:
    image: redis:7
    restart: unless-stopped
    user: redis
    networks: [work]
    command: >-
      redis-server --port 6379 --save "" --requirepass ${REDIS_PASSWORD:?Run docker/make-secrets > .env}
      --user worker on ">${REDIS_WORKER_PASSWORD}" ~backspan.worker.* +ping +select +brpop +llen +multi +exec
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep -q PONG]
      interval: 5s

networks:
  storage: { internal: true }
  work:

volumes:
  data:
  postgres:
