apiVersion: v1
kind: Service
metadata:
  {{- include "gateway.metadata" (list . "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- with .Values.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    {{- include "gateway.hubSelector" . | nindent 4 }}
  # A mesh takes a port's name for its protocol, and must leave these bytes alone.
  ports:
    - {name: tcp-grpc, port: {{ .Values.service.grpcPort }}, targetPort: grpc}
    - {name: tcp-https, port: {{ .Values.service.httpsPort }}, targetPort: https}
