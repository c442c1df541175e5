{{- $name := include "emberwire.name" . }}
{{- $host := ternary "[$(NODE_IP)]" "$(NODE_IP)" .Values.ipv6 -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "emberwire.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "emberwire.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    # A second pod on a node could get neither the port nor the state.
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        {{- include "emberwire.labels" . | nindent 8 }}
      annotations:
        checksum/settings: {{ include "emberwire.serviceSettings" . | sha256sum | quote }}
        {{- if .Values.metrics.annotate }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ int .Values.metrics.port | quote }}
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      hostNetwork: true
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ .Values.cleaner.enabled }}
      enableServiceLinks: false
      priorityClassName: {{ .Values.priorityClassName | quote }}
      # The service stops within 3.5 s. Spark retries a fetch for 15 s.
      terminationGracePeriodSeconds: 5
      securityContext:
        runAsNonRoot: true
        runAsUser: {{ int .Values.user }}
        runAsGroup: {{ int .Values.group }}
        seccompProfile:
          type: RuntimeDefault
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if .Values.prepareLocalDirs }}
      initContainers:
        # The kubelet makes a missing folder, but for root.
        - name: prepare-local-dirs
          image: {{ include "emberwire.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [chown]
          args:
            - "{{ int .Values.user }}:{{ int .Values.group }}"
            {{- range .Values.localDirs }}
            - {{ quote . }}
            {{- end }}
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [CHOWN]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            {{- range $index, $dir := .Values.localDirs }}
            - name: local-dir-{{ add1 $index }}
              mountPath: {{ quote $dir }}
            {{- end }}
      {{- end }}
      containers:
        - name: shuffle-service
          image: {{ include "emberwire.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [emberwire]
          args:
            - shuffle-service
            - --bind={{ $host }}:{{ int .Values.port }}
            - --metrics={{ $host }}:{{ int .Values.metrics.port }}
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            # With this, `kubectl exec` of shuffle-status and shuffle-apps needs no flags.
            - name: SPARK_CONF_DIR
              value: /run/emberwire/conf
          ports:
            - name: shuffle
              containerPort: {{ int .Values.port }}
            - name: metrics
              containerPort: {{ int .Values.metrics.port }}
          startupProbe:
            httpGet:
              path: /livez
              port: metrics
            periodSeconds: 1
            failureThreshold: 300
          # Not /healthz: it fails while state is only in memory, which a restart would lose.
          livenessProbe:
            httpGet:
              path: /livez
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - name: settings
              mountPath: /run/emberwire/conf
              readOnly: true
            {{- if .Values.auth.enabled }}
            - name: secret
              mountPath: {{ include "emberwire.secretDir" . }}
              readOnly: true
            {{- end }}
            # Executors register paths, so each folder has the same one in every pod.
            {{- range $index, $dir := .Values.localDirs }}
            - name: local-dir-{{ add1 $index }}
              mountPath: {{ quote $dir }}
            {{- end }}
      volumes:
        - name: settings
          configMap:
            name: {{ $name }}
        {{- if .Values.auth.enabled }}
        - name: secret
          secret:
            secretName: {{ include "emberwire.secretName" . | quote }}
        {{- end }}
        {{- range $index, $dir := .Values.localDirs }}
        - name: local-dir-{{ add1 $index }}
          hostPath:
            path: {{ quote $dir }}
            type: {{ ternary "DirectoryOrCreate" "Directory" $.Values.prepareLocalDirs }}
        {{- end }}
