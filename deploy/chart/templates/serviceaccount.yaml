{{- $identity := .Values.workloadIdentity -}}
{{- $annotations := deepCopy (default dict .Values.serviceAccount.annotations) -}}
{{- range $key, $value := dict
  "azure.workload.identity/client-id" $identity.azure.clientId
  "azure.workload.identity/tenant-id" $identity.azure.tenantId
  "eks.amazonaws.com/role-arn" $identity.aws.roleArn
  "iam.gke.io/gcp-service-account" $identity.gcp.serviceAccount -}}
  {{- if $value }}{{ $_ := set $annotations $key $value }}{{ end -}}
{{- end -}}
{{- if and (not .Values.serviceAccount.create) (or $identity.aws.roleArn $identity.gcp.serviceAccount) -}}
  {{- fail "workloadIdentity annotates a service account that the chart creates; annotate your own instead" -}}
{{- end -}}
{{- if .Values.serviceAccount.create -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "scalebridge.account" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "scalebridge.labels" . | nindent 4 }}
  {{- with $annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
