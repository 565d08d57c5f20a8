{{- $tls := .Values.tls -}}
{{- if eq .Values.mode "sidecar" -}}
  {{- if or $tls.certManager $tls.secretName -}}
    {{- fail "a sidecar is called on loopback and uses no certificate; remove `tls`, or set mode: standalone" -}}
  {{- end -}}
{{- else if eq $tls.certManager (not (empty $tls.secretName)) -}}
  {{- fail "standalone mode needs exactly one of tls.certManager: true and tls.secretName" -}}
{{- else if $tls.certManager -}}
{{- $name := include "scalebridge.name" . -}}
{{- /* An authority of its own: whoever holds a certificate from it can buy and delete machines. */ -}}
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "scalebridge.metadata" (list . "-root") }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "scalebridge.metadata" (list . "-ca") }}
spec:
  isCA: true
  commonName: scalebridge authority
  secretName: {{ $name }}-ca
  duration: 87600h
  {{- /* A renewal with a new key would leave the two sides trusting different authorities. */}}
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "scalebridge.metadata" (list . "-ca") }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "scalebridge.metadata" (list . "-server") }}
spec:
  secretName: {{ include "scalebridge.serverSecret" . }}
  commonName: scalebridge
  dnsNames: [{{ include "scalebridge.host" . }}]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "scalebridge.metadata" (list . "-client") }}
spec:
  secretName: {{ include "scalebridge.clientSecret" . }}
  commonName: cluster-autoscaler
  usages: [digital signature, client auth]
  {{- /* The autoscaler reads it only at its start, so each one stays valid for a year after that. */}}
  duration: 17520h
  renewBefore: 8760h
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: {{ $name }}-ca}
{{- end }}
