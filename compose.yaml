# Two replicas on PostgreSQL, behind nginx on http://127.0.0.1:4000.
# Set BACKSCROLL_API_KEY and POSTGRES_PASSWORD (letters and digits), then: docker compose up --build

x-replica: &replica
  build: .
  environment:
    BACKSCROLL_API_KEY: ${BACKSCROLL_API_KEY:?Choose a key for clients}
    STORE_URL: postgresql://backscroll:${POSTGRES_PASSWORD:?Choose a password}@postgres/backscroll
    OPENAI_API_KEY:
    ANTHROPIC_API_KEY:
  configs:
    - {source: backscroll, target: /data/config.yaml}
  depends_on:
    postgres: {condition: service_healthy}
  stop_grace_period: 35s
  restart: unless-stopped

services:
  one: *replica
  two: *replica

  balancer:
    image: nginx:stable-alpine
    ports: ["127.0.0.1:4000:4000"]
    configs:
      - {source: nginx, target: /etc/nginx/conf.d/default.conf}
    depends_on:
      one: {condition: service_healthy, restart: true}
      two: {condition: service_healthy, restart: true}
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: backscroll
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a password}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, backscroll]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:

configs:
  backscroll:
    content: |
      store:
        url: "$${STORE_URL}"
  nginx:
    content: |
      upstream backscroll {
        hash $$http_x_conversation_id consistent;  # One conversation, one replica: its turns queue.
        server one:4000;
        server two:4000;
        keepalive 32;
      }
      server {
        listen 4000;
        client_max_body_size 0;  # Backscroll enforces its own limit, in OpenAI's error shape.
        location / {
          proxy_pass http://backscroll;
          proxy_http_version 1.1;
          proxy_set_header Host $$http_host;
          proxy_set_header Connection "";
          proxy_request_buffering off;
          proxy_buffering off;
          proxy_read_timeout 700s;
        }
      }
