{{/*
GOMEMLIMIT in bytes: four fifths of the container's limit, or nothing if it has none. Go collects
garbage only as its heap nears that, and the rest is for the program itself and for the kernel's buffers.
*/}}
{{- define "gateway.goMemoryLimit" -}}
{{- with dig "limits" "memory" "" (.Values.resources | default dict) }}
  {{- $quantity := toString . }}
  {{- $number := regexFind "^[0-9.]+([eE][+]?[0-9]+)?" $quantity }}
  {{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
  {{- $unit := trimPrefix $number $quantity }}
  {{- if not (and $number (hasKey $units $unit)) }}
    {{- fail (printf "resources.limits.memory: write it as 512Mi or 2Gi, and not as %q" $quantity) }}
  {{- end }}
  {{- mulf $number (get $units $unit) 0.8 | int64 }}
{{- end }}
{{- end }}
