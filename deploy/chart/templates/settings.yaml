apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gateway.metadata" (list . "-settings") | nindent 2 }}
data:
  {{- include "gateway.files" . | nindent 2 }}
