{{- $monitoring := .Values.monitoring -}}
{{- if $monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "scalebridge.metadata" (list . "" $monitoring.podMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- include "scalebridge.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: admin, path: /metrics, interval: {{ $monitoring.podMonitor.interval }}}
    {{- if eq .Values.mode "sidecar" }}
    - {port: metrics, path: /metrics, interval: {{ $monitoring.podMonitor.interval }}}
    {{- end }}
{{- end }}
{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "scalebridge.metadata" (list . "" $monitoring.alerts.labels) }}
spec:
  {{- $rules := .Files.Get "files/alerts.yaml" }}
  {{- if $monitoring.podMonitor.enabled }}
  {{- /* The job is known, so another release's series need not hide this one's absence. */}}
  {{- $job := printf "job=%q" (print .Release.Namespace "/" (include "scalebridge.name" .)) }}
  {{- $rules = regexReplaceAll "(scalebridge_\\w+)" $rules (print "${1}{" $job "}") | replace "}{" ", " }}
  {{- end }}
  {{- trim $rules | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "scalebridge.metadata" (list . "-dashboard" $monitoring.dashboard.labels) }}
data:
  scalebridge.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
