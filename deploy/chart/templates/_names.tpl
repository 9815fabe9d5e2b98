{{- define "gateway.name" -}}
{{ .Values.fullnameOverride | default .Release.Name }}
{{- end }}

{{- define "gateway.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gateway.hubSelector" -}}
{{ include "gateway.selector" . }}
app.kubernetes.io/component: hub
{{- end }}

{{- define "gateway.labels" -}}
{{ include "gateway.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The metadata of an object. Takes the chart's context and the end of the name. */}}
{{- define "gateway.metadata" -}}
{{- $chart := first . -}}
name: {{ print (include "gateway.name" $chart) (last .) | quote }}
namespace: {{ $chart.Release.Namespace | quote }}
labels:
  {{- include "gateway.labels" $chart | nindent 2 }}
{{- end }}
