{{- $name := include "shoal.name" . }}
{{- $self := list . "coordinator" }}
{{- $own := .Values.coordinator }}
{{- $model := .Values.model }}
{{- $readsVolume := or $model.file (and .Values.models $model.volume) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-coordinator
  labels: {{- include "shoal.labels" $self | nindent 4 }}
spec:
  # Workers serve one coordinator at a time, so a second could never become ready.
  replicas: 1
  strategy: {type: Recreate}
  # Time to download 100 GB at 40 Mbit/s.
  progressDeadlineSeconds: 21600
  selector:
    matchLabels: {{- include "shoal.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "shoal.labels" $self | nindent 8 }}
      annotations:
        checksum/api-key: {{ toJson .Values.apiKey | sha256sum | quote }}
        {{- with .Values.models }}
        checksum/models: {{ toJson . | sha256sum | quote }}
        {{- end }}
        {{- with $own.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "shoal.pod" (list . $own) | nindent 6 }}
      containers:
        - name: coordinator
          image: {{ include "shoal.image" . | quote }}
          command: [shoal, serve]
          args:
            - --host=0.0.0.0
            - --port=8080
            - --workers={{ $name }}-worker.{{ .Release.Namespace }}.svc:50052
            {{- if .Values.models }}
            {{- if $model.file }}{{ fail "put model.file among the models" }}{{ end }}
            - --config=/etc/shoal/models/models.toml
            {{- else if $model.file }}
            - {{ printf "--model=/models/%s" $model.file | quote }}
            {{- else }}
            - {{ required "set model.hub or model.file" $model.hub | printf "--hf-repo=%s" | quote }}
            {{- end }}
            {{- if .Values.apiKey.enabled }}
            - --api-key-file=/etc/shoal/access/api-key
            {{- /* The alerts need usage, which of several keys only a monitor key sees. The chart's
                   own Secret holds one key, but an existing one may hold everybody's. */}}
            {{- if and .Values.monitoring.serviceMonitor.enabled (not .Values.apiKey.existingSecret) }}
            - --monitor-key-file=/etc/shoal/access/api-key
            {{- end }}
            {{- end }}
            {{- if $own.httpsSecret }}
            - --ssl-cert-file=/etc/shoal/https/tls.crt
            - --ssl-key-file=/etc/shoal/https/tls.key
            {{- end }}
            {{- include "shoal.args" . | nindent 12 }}
            {{- with $own.args }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - {name: XDG_CACHE_HOME, value: /cache}
            {{- with $model.hubTokenSecret }}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ . | quote }}, key: token}
            {{- end }}
            {{- with $own.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 8080}
          resources: {{- toYaml $own.resources | nindent 12 }}
          {{- include "shoal.container" . | nindent 10 }}
          {{- /* /health is 503 while a worker reboots, and requests must still come, to wait. */}}
          {{- include "shoal.probes" (list (include "shoal.scheme" .) "/ready" 0) | nindent 10 }}
          volumeMounts:
            {{- include "shoal.mounts" (list . $readsVolume) | nindent 12 }}
            {{- if .Values.apiKey.enabled }}
            - {name: api-key, mountPath: /etc/shoal/access, readOnly: true}
            {{- end }}
            {{- if .Values.models }}
            - {name: settings, mountPath: /etc/shoal/models, readOnly: true}
            {{- end }}
            {{- if $own.httpsSecret }}
            - {name: https, mountPath: /etc/shoal/https, readOnly: true}
            {{- end }}
      volumes:
        {{- include "shoal.volumes" (list . $readsVolume) | nindent 8 }}
        - name: cache
          {{- if $own.cache.persistent }}
          persistentVolumeClaim: {claimName: {{ $name }}-coordinator}
          {{- else }}
          emptyDir: {sizeLimit: {{ $own.cache.size }}}
          {{- end }}
        {{- if .Values.apiKey.enabled }}
        - name: api-key
          secret: {secretName: {{ include "shoal.apiKeySecret" . | quote }}, defaultMode: 0440}
        {{- end }}
        {{- if .Values.models }}
        - name: settings
          configMap: {name: {{ $name }}-models}
        {{- end }}
        {{- with $own.httpsSecret }}
        - name: https
          secret: {secretName: {{ . | quote }}, defaultMode: 0440}
        {{- end }}
{{- if $own.cache.persistent }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-coordinator
  labels: {{- include "shoal.labels" $self | nindent 4 }}
spec: {{- include "shoal.claim" $own.cache | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "shoal.labels" $self | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "shoal.selector" $self | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.service.port }}
      targetPort: http
      appProtocol: {{ include "shoal.scheme" . }}
