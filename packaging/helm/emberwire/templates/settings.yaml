apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "emberwire.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "emberwire.labels" . | nindent 4 }}
data:
  spark-defaults.conf: |
    {{- include "emberwire.serviceSettings" . | nindent 4 }}
