{{- define "scalebridge.name" -}}
{{- $own := ternary .Release.Name (printf "scalebridge-%s" .Release.Name) (hasPrefix "scalebridge" .Release.Name) -}}
{{- default $own .Values.fullnameOverride | replace "." "-" | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{/* Cluster-wide objects carry the namespace, so that releases in two namespaces do not collide. */}}
{{- define "scalebridge.globalName" -}}
{{ include "scalebridge.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "scalebridge.account" -}}
{{ default (include "scalebridge.name" .) .Values.serviceAccount.name }}
{{- end }}

{{- define "scalebridge.host" -}}
{{ include "scalebridge.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "scalebridge.serverSecret" -}}
{{ default (printf "%s-tls" (include "scalebridge.name" .)) .Values.tls.secretName }}
{{- end }}

{{- define "scalebridge.clientSecret" -}}
{{ default (printf "%s-client-tls" (include "scalebridge.name" .)) .Values.tls.clientSecretName }}
{{- end }}

{{- define "scalebridge.selector" -}}
app.kubernetes.io/name: scalebridge
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "scalebridge.labels" -}}
{{ include "scalebridge.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes a list: the root, a suffix for the name, and optionally more labels. */}}
{{- define "scalebridge.metadata" -}}
{{- $root := first . -}}
metadata:
  name: {{ printf "%s%s" (include "scalebridge.name" $root) (index . 1) | quote }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- merge (include "scalebridge.labels" $root | fromYaml) (index (append . dict) 2 | default dict) | toYaml | nindent 4 }}
{{- end }}

{{/* Takes a list: an `image` value, and its default tag. */}}
{{- define "scalebridge.image" -}}
{{- $image := first . -}}
{{ $image.repository }}:{{ default (last .) $image.tag }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end }}
