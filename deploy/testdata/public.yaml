# A hub behind a load balancer, with values that Helm could change on their way.
tls:
  issuerRef: {name: company, kind: ClusterIssuer}
  hosts: [old.example, 192.0.2.1, "2001:db8::1"]
service:
  type: LoadBalancer
  grpcPort: 17443
  httpsPort: 443
  annotations: {example.org/internal: "true"}
  loadBalancerSourceRanges: [192.0.2.0/24]
persistence: {size: 100Gi, storageClass: fast, accessMode: ReadWriteOncePod}
shutdownSeconds: 120
imagePullSecrets: [{name: registry}]
priorityClassName: important
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
podLabels: {team: platform}
podAnnotations: {example.org/owner: platform}
extraEnv: [{name: NO_PROXY, value: .svc}]
settings:
  name: example.org
  public_url: https://agents.example
  ontologies: [travel.yaml]
  webhooks: {enabled: false}
  limits: {rate: 2000000, mailbox_size: 2147483648, sender_share: 25%}
  agents:
    - name: airline
      id: 1000000
      identity: spiffe://example.org/airline
      description: "Books flights: to Zürich ✈️, #1 in 'seats' and \"meals\" 🛫. Books flights: to Zürich ✈️, #1 in 'seats' and \"meals\" 🛫. Ask!"
      grants: [uai:receive, "uai:send:*"]
      input_modes: ["*/*"]
      skills: [{id: book_flight, relations: [510], requires: [booking:create]}]
    - name: "no"
      id: 9007199254740991
      identity: no.example.org
      version: "1.10"
      description: A line that is long enough for Helm to fold it when it writes the settings - and so it does, twice over, if there is room for that at all
    - name: largest
      id: "9007199254740993"
      identity: spiffe://example.org/largest
      description: "Two\n  lines\n"
