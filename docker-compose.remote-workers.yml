# Publishes Redis over TLS, for workers on other hosts. docs/workers.md says how to add one.
#   echo COMPOSE_FILE=docker-compose.yml:docker-compose.remote-workers.yml >> .env && docker compose up --detach
services:
  redis:
    command: >-
      redis-server --port 6379 --save "" --requirepass ${REDIS_PASSWORD}
      --user worker on ">${REDIS_WORKER_PASSWORD}" ~backspan.worker.* +ping +select +brpop +llen +multi +exec
      --tls-port 6380 --tls-cert-file /tls/redis.crt --tls-key-file /tls/redis.key --tls-auth-clients no
    ports: ["${REDIS_PUBLISH:-6380}:6380"]
    volumes: [./tls:/tls:ro]
