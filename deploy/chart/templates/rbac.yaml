{{- $holders := dict -}}
{{- if .Values.rbac.create -}}
  {{- $_ := set $holders "" (include "scalebridge.ownRules" . | fromYaml) -}}
  {{- if eq .Values.mode "sidecar" -}}
    {{- $_ := set $holders "-autoscaler" (include "scalebridge.autoscalerRules" . | fromYaml) -}}
  {{- end -}}
{{- end -}}
{{- range $suffix, $rights := $holders }}
{{- range $scope, $rules := $rights }}
{{- $kind := get (dict "cluster" "ClusterRole" "namespace" "Role") $scope | required (toString $rules) }}
{{- $name := print (include (eq $scope "cluster" | ternary "scalebridge.globalName" "scalebridge.name") $) $suffix }}
{{- $metadata := dict "name" $name "labels" (include "scalebridge.labels" $ | fromYaml) }}
{{- if eq $scope "namespace" }}{{ $_ := set $metadata "namespace" $.Release.Namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range $rules }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "scalebridge.account" $ | quote }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
