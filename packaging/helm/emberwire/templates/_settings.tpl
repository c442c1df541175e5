{{/* Where the service and a driver find the Secret. */}}
{{- define "emberwire.secretDir" -}}
/run/emberwire/secret
{{- end }}

{{/* The service's spark-defaults.conf. */}}
{{- define "emberwire.serviceSettings" -}}
{{- $own := dict
  "spark.local.dir" (join "," .Values.localDirs)
  "spark.emberwire.shuffle.requireAppIdInPath" true
  "spark.emberwire.cleaner.enabled" .Values.cleaner.enabled -}}
{{- if .Values.cleaner.enabled -}}
{{- range $name, $value := .Values.cleaner -}}
{{- $_ := set $own (print "spark.emberwire.cleaner." $name) $value -}}
{{- end -}}
{{- end -}}
{{- include "emberwire.settings" (list . $own .Values.sparkConf .Values.serviceConf) -}}
{{- end }}

{{/* What an application needs. */}}
{{- define "emberwire.applicationSettings" -}}
{{- $own := dict
  "spark.shuffle.service.enabled" true
  "spark.shuffle.registration.maxAttempts" 13
  "spark.dynamicAllocation.enabled" true
  "spark.dynamicAllocation.shuffleTracking.enabled" false
  "spark.blockManager.port" 0
  "spark.driver.blockManager.port" 7079
  "spark.kubernetes.executor.podTemplateFile" "emberwire-executor.yaml" -}}
{{- $dirs := list -}}
{{- range $index, $dir := .Values.localDirs -}}
{{- $volume := printf "spark.kubernetes.executor.volumes.hostPath.spark-local-dir-%d" (add1 $index) -}}
{{- $_ := set $own (print $volume ".mount.path") $dir -}}
{{- $_ := set $own (print $volume ".options.path") $dir -}}
{{- $dirs = append $dirs (print $dir "/SPARK_APPLICATION_ID") -}}
{{- end -}}
{{- $_ := set $own "spark.executorEnv.SPARK_EXECUTOR_DIRS" (join ":" $dirs) -}}
{{- if .Values.auth.enabled -}}
{{- $secret := include "emberwire.secretName" . -}}
{{- $_ := set $own (print "spark.kubernetes.driver.secrets." $secret) (include "emberwire.secretDir" .) -}}
{{- $_ := set $own "spark.kubernetes.executor.secretKeyRef._SPARK_AUTH_SECRET" (print $secret ":secret.base64") -}}
{{- end -}}
{{- include "emberwire.settings" (list . $own .Values.sparkConf) -}}
{{- end }}

{{/*
The lines of a properties file. The argument is a list: the chart's context, the chart's settings
for one side, and then maps of the user's. The keys on which both sides must agree are added.
*/}}
{{- define "emberwire.settings" -}}
{{- $chart := first . -}}
{{- $all := index . 1 -}}
{{- $_ := set $all "spark.shuffle.service.port" (int $chart.Values.port) -}}
{{- $_ := set $all "spark.authenticate" $chart.Values.auth.enabled -}}
{{- if $chart.Values.auth.enabled -}}
{{- $_ := set $all "spark.authenticate.secret.file" (print (include "emberwire.secretDir" $chart) "/secret") -}}
{{- end -}}
{{- range slice . 2 -}}
{{- range $key, $value := . -}}
{{- if regexMatch "(?i)(secret|password)$" $key | and (not (kindIs "bool" $value)) -}}
{{- fail (printf "%s would put a secret into a ConfigMap and the notes" $key) -}}
{{- else if hasKey $all $key -}}
{{- fail (printf "%s is set twice: by the chart's other values, or in both sparkConf and serviceConf" $key) -}}
{{- end -}}
{{- $_ := set $all $key $value -}}
{{- end -}}
{{- end -}}
{{- $lines := list -}}
{{- range $key, $value := $all -}}
{{- $lines = append $lines (print $key "=" (toString $value | replace "\\" "\\\\")) -}}
{{- end -}}
{{ join "\n" $lines }}
{{- end }}
