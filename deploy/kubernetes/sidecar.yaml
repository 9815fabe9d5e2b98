# The agent airline with a sidecar, for the hub of ../hub-values.yaml in the namespace uai.
# Name your two images. It needs Kubernetes 1.29 or later, and cert-manager.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: airline
spec:
  secretName: airline-tls
  issuerRef: {name: hub, kind: Issuer}
  commonName: airline
  uris: ["spiffe://hub/agent/airline"]
  usages: [digital signature, client auth] # without server auth, it cannot pose as the hub
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: airline-profile
data:
  profile.yaml: |
    name: airline
    id: 9002
    grpc: hub.uai.svc:7443
    url: https://hub.uai.svc:8443
    tls:
      cert: /etc/gateway/tls/tls.crt
      key: /etc/gateway/tls/tls.key
      ca: /etc/gateway/tls/ca.crt
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: airline
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: airline}
  template:
    metadata:
      labels: {app.kubernetes.io/name: airline}
    spec:
      automountServiceAccountToken: false
      # For the agent's own stop, and after that the sidecar's --shutdown.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532 # lets the sidecar read its key, and an agent of another user open the socket
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: sidecar
          image: uai-gateway:dev
          restartPolicy: Always # a native sidecar starts before the agent, and stops after it
          args:
            - sidecar
            - --profile=/etc/gateway/profile
            - --socket=/run/gateway/gateway.sock
            - --http=127.0.0.1:8080
            - --upstream=http://127.0.0.1:9000/.well-known/agent-card.json
            - --admin=:9464
            - --shutdown=20s
          ports:
            - {name: admin, containerPort: 9464}
          # The agent starts once this passes, so it must not depend on the hub or the agent.
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          # This makes the whole pod unready while the hub is down. Remove it if a Service leads to the agent.
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: profile, mountPath: /etc/gateway/profile, readOnly: true}
            - {name: tls, mountPath: /etc/gateway/tls, readOnly: true}
            - {name: socket, mountPath: /run/gateway}
      containers:
        # An A2A server on 127.0.0.1:9000. On any other address, the cluster could call it past the hub.
        # It calls other agents at http://127.0.0.1:8080, or on /run/gateway/gateway.sock.
        - name: agent
          image: airline:dev
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/gateway}
      volumes:
        - name: profile
          configMap: {name: airline-profile}
        - name: tls
          secret: {secretName: airline-tls, defaultMode: 288} # 0440
        - name: socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
