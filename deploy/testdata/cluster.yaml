# Replicas on NATS, with a client certificate.
cluster:
  nats: ["tls://nats-0.nats.uai.svc:4222", "tls://nats-1.nats.uai.svc:4222", "tls://nats-2.nats.uai.svc:4222"]
