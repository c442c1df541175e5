{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) }}
{{- $name := include "emberwire.name" . }}
{{- /* A new secret would lock running applications out, so an upgrade keeps the old one. */}}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name }}
{{- $base64 := dig "data" "secret" (randBytes 32) $installed }}
{{- range $namespace := include "emberwire.namespaces" . | splitList "," }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "emberwire.labels" $ | nindent 4 }}
data:
  secret: {{ $base64 | quote }}
  # Spark's secret is the Base64 text of the file. Executors read no file, and need that text.
  secret.base64: {{ b64enc $base64 | quote }}
{{- end }}
{{- end }}
