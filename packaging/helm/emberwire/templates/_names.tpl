{{- define "emberwire.name" -}}
{{- if contains .Chart.Name .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ .Release.Name }}-{{ .Chart.Name }}
{{- end -}}
{{- end }}

{{- define "emberwire.secretName" -}}
{{ .Values.auth.existingSecret | default (include "emberwire.name" .) }}
{{- end }}

{{- define "emberwire.image" -}}
{{- $missing := "set image.repository to where you have pushed the image of packaging/Containerfile" -}}
{{ required $missing .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* The release's namespace and the applications', separated by commas. */}}
{{- define "emberwire.namespaces" -}}
{{ prepend .Values.sparkNamespaces .Release.Namespace | uniq | join "," }}
{{- end }}

{{- define "emberwire.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "emberwire.labels" -}}
{{ include "emberwire.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
