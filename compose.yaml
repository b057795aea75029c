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
  # nginx looks a name up only once, so a replica must keep its address when it is restarted or rebuilt.
  one:
    <<: *replica
    networks: {default: {ipv4_address: 172.29.40.11}}
  two:
    <<: *replica
    networks: {default: {ipv4_address: 172.29.40.12}}

  balancer:
    image: nginx:stable-alpine
    ports: ["127.0.0.1:4000:4000"]
    configs:
      - {source: nginx, target: /etc/nginx/conf.d/default.conf}
    depends_on:
      one: {condition: service_healthy}
      two: {condition: service_healthy}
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

networks:
  default:
    ipam:
      config: [{subnet: 172.29.40.0/24, ip_range: 172.29.40.128/25}]

volumes:
  postgres:

configs:
  backscroll:
    content: |
      store:
        url: "$${STORE_URL}"
  nginx:
    content: |
      # A request that is passed on to the other replica keeps its key, so its turn counts once.
      map $$http_idempotency_key $$idempotency_key {
        "" $$request_id;
        default $$http_idempotency_key;
      }
      upstream backscroll {
        hash $$http_x_conversation_id consistent;  # One conversation, one replica: its turns queue.
        # By default, a replica that failed once is shunned for 10 s, even if the other stops meanwhile.
        server one:4000 max_fails=0;
        server two:4000 max_fails=0;
        keepalive 32;
      }
      server {
        listen 4000;
        client_max_body_size 64m;  # Above Backscroll's own limit, which answers in OpenAI's error shape.
        location / {
          proxy_pass http://backscroll;
          proxy_http_version 1.1;
          proxy_set_header Host $$http_host;
          proxy_set_header Connection "";
          proxy_set_header Idempotency-Key $$idempotency_key;
          # A stopping replica finishes what it has begun and drops the rest, which goes to the other.
          # That needs the request to be buffered, as it is by default.
          proxy_next_upstream error timeout non_idempotent;
          proxy_connect_timeout 2s;
          client_body_buffer_size 1m;
          proxy_buffering off;
          proxy_read_timeout 700s;
        }
      }
