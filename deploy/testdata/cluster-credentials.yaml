# Replicas on NATS, with a credentials file.
cluster:
  nats: ["tls://nats.example:4222"]
  replicas: 5
  prefix: travel
  copies: 5
  secret: my-nats
  auth: credentials
