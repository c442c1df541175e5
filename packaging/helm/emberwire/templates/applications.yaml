{{- range $namespace := include "emberwire.namespaces" . | splitList "," }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "emberwire.name" $ }}-spark
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "emberwire.labels" $ | nindent 4 }}
data:
  settings: |
    {{- include "emberwire.applicationSettings" $ | nindent 4 }}
  executor: |
    apiVersion: v1
    kind: Pod
    spec:
      # An executor looks for the service at its own pod's address.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      securityContext:
        runAsUser: {{ int $.Values.user }}
        runAsGroup: {{ int $.Values.group }}
      {{- with $.Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $.Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: spark-kubernetes-executor
{{- end }}
