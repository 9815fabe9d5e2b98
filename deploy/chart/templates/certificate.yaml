{{- if not (or .Values.tls.secret (.Values.settings.tls).spiffe) }}
{{- $name := include "gateway.name" . }}
{{- $settings := include "gateway.settings" . | fromYaml }}
{{- if not (regexMatch "^[a-z0-9._-]+$" $settings.name) }}
  {{- fail "settings.name: use a-z, 0-9, dots, - and _, since the certificate names spiffe://NAME/gateway" }}
{{- end }}
{{- $names := list $name (print $name "." .Release.Namespace) (print $name "." .Release.Namespace ".svc") }}
{{- $addresses := list }}
{{- range list (urlParse $settings.public_url).host $settings.public_grpc | concat (.Values.tls.hosts | default list) }}
  {{- $host := . }}
  {{- if regexMatch "^(\\[.*\\]|[^:]*):[0-9]+$" . }}{{ $host = include "gateway.host" . }}{{ end }}
  {{- if regexMatch "^[0-9.]+$|:" $host }}
    {{- $addresses = trimAll "[]" $host | append $addresses }}
  {{- else }}
    {{- $names = append $names $host }}
  {{- end }}
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "gateway.metadata" (list . "") | nindent 2 }}
spec:
  secretName: {{ $name }}-tls
  issuerRef: {{ .Values.tls.issuerRef | default (dict "name" $name "kind" "Issuer") | toJson }}
  commonName: {{ quote $name }}
  uris: [{{ printf "spiffe://%s/gateway" $settings.name | quote }}]
  dnsNames: {{ uniq $names | toJson }}
  {{- with $addresses }}
  ipAddresses: {{ uniq . | toJson }}
  {{- end }}
  # Towards its peers the gateway is a client too.
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
{{- if not .Values.tls.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "gateway.metadata" (list . "") | nindent 2 }}
spec:
  ca: {secretName: {{ .Values.tls.caSecret | default (print $name "-ca") | quote }}}
{{- end }}
{{- end }}
