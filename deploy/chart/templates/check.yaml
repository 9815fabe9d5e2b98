{{- /* A running gateway refuses bad settings and serves on, so without this they would show only at its next start. */}}
{{- if .Values.checkSettings }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gateway.metadata" (list . "-check") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  {{- include "gateway.files" . | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "gateway.metadata" (list . "-check") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        {{- merge (include "gateway.selector" . | fromYaml) (dict "app.kubernetes.io/component" "check") .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "gateway.podBasics" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: check
          {{- include "gateway.containerBasics" . | nindent 10 }}
          args: [check, --no-secrets, --config, /etc/gateway/settings/gateway.yaml]
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: settings, mountPath: /etc/gateway/settings, readOnly: true}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: settings
          configMap: {name: {{ include "gateway.name" . }}-check}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
