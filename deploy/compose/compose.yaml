# A hub of two replicas on three NATS servers, behind a TCP load balancer. Run ./setup first.
name: uai

x-locked: &locked
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-nats: &nats
  <<: *locked
  image: nats:2.15-alpine
  entrypoint: [nats-server, --config, /etc/nats/nats.conf]
  networks: [store]
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
    interval: 2s
    start_period: 60s

x-gateway: &gateway
  <<: *locked
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  networks: [default, store]
  stop_grace_period: 20s # above limits.shutdown
  volumes:
    - ./state/hub:/etc/gateway/settings:ro
    - ./state/nats/operator:/etc/gateway/nats:ro
  depends_on:
    nats-1: {condition: service_healthy}
    nats-2: {condition: service_healthy}
    nats-3: {condition: service_healthy}

services:
  nats-1:
    <<: *nats
    command: [--name, nats-1]
    volumes: ["./nats.conf:/etc/nats/nats.conf:ro", "./state/nats:/etc/nats/tls:ro", "nats-1:/data"]
  nats-2:
    <<: *nats
    command: [--name, nats-2]
    volumes: ["./nats.conf:/etc/nats/nats.conf:ro", "./state/nats:/etc/nats/tls:ro", "nats-2:/data"]
  nats-3:
    <<: *nats
    command: [--name, nats-3]
    volumes: ["./nats.conf:/etc/nats/nats.conf:ro", "./state/nats:/etc/nats/tls:ro", "nats-3:/data"]

  gateway-1: *gateway
  gateway-2: *gateway

  hub:
    <<: *locked
    image: haproxy:3.2-alpine
    ports: ["127.0.0.1:7443:7443", "127.0.0.1:8443:8443"]
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    stop_signal: SIGTERM # its own waits for streams that never end
    depends_on: [gateway-1, gateway-2]

networks:
  store: {internal: true}

volumes:
  nats-1:
  nats-2:
  nats-3:
