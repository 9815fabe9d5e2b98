# A whole gateway in one pod with the A2A server weather, which needs no hub. Name your two
# images and your callers. It needs Kubernetes 1.29 or later, cert-manager, the namespace uai,
# and the Secrets weather-ca and weather-keys that docs/deployment.md makes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: weather-settings
data:
  gateway.yaml: |
    name: weather
    listen: {grpc: ":7443", https: ":8443", admin: ":9464"}
    public_url: https://weather.uai.svc:8443
    tls:
      cert: /etc/gateway/tls/tls.crt
      key: /etc/gateway/tls/tls.key
      ca: /etc/gateway/tls/ca.crt
    provenance:
      key: /etc/gateway/keys/hop-key.pem
    auth:
      builtin:
        key: /etc/gateway/keys/issuer-key.pem
    store:
      dir: /var/lib/gateway/store
    audit:
      file: "-"
    limits:
      shutdown: 10s
    agents:
      - name: operator
        identity: spiffe://weather/operator
        grants: [uai:admin]
      - name: caller
        id: 9001
        identity: spiffe://weather/agent/caller
        grants: [uai:receive, uai:discover, uai:send:weather]
      - name: weather
        id: 9003
        upstream:
          card: http://127.0.0.1:9000/.well-known/agent-card.json
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: weather
spec:
  ca: {secretName: weather-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: weather
spec:
  secretName: weather-tls
  issuerRef: {name: weather, kind: Issuer}
  commonName: weather
  uris: ["spiffe://weather/gateway"]
  dnsNames: [weather.uai.svc, localhost] # localhost and its address serve kubectl port-forward
  ipAddresses: [127.0.0.1]
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
---
apiVersion: v1
kind: Service
metadata:
  name: weather
spec:
  selector: {app.kubernetes.io/name: weather}
  ports:
    - {name: tcp-grpc, port: 7443, targetPort: grpc}
    - {name: tcp-https, port: 8443, targetPort: https}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: weather
spec:
  replicas: 1 # the store has one writer
  podManagementPolicy: Parallel # so that a broken pod holds up no update
  serviceName: weather
  selector:
    matchLabels: {app.kubernetes.io/name: weather}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 5Gi}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: weather}
    spec:
      automountServiceAccountToken: false
      # For limits.shutdown, and after that the agent's own stop.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # An A2A server on 127.0.0.1:9000. On any other address, the cluster could call it past the gateway.
        - name: agent
          image: weather:dev
          restartPolicy: Always # as a native sidecar it outlasts the gateway, which gives it work until it stops
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: gateway
          image: uai-gateway:dev
          args: [serve, --config, /etc/gateway/settings/gateway.yaml]
          ports:
            - {name: grpc, containerPort: 7443}
            - {name: https, containerPort: 8443}
            - {name: admin, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/gateway/settings, readOnly: true}
            - {name: keys, mountPath: /etc/gateway/keys, readOnly: true}
            - {name: tls, mountPath: /etc/gateway/tls, readOnly: true}
            - {name: data, mountPath: /var/lib/gateway}
      volumes:
        - name: settings
          configMap: {name: weather-settings}
        - name: keys
          secret: {secretName: weather-keys, defaultMode: 288} # 0440
        - name: tls
          secret: {secretName: weather-tls, defaultMode: 288}
