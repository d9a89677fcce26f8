apiVersion: v1
kind: Pod
metadata:
  name: {{ include "shoal.name" . }}-test
  labels: {{- include "shoal.labels" (list . "test") | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "shoal.pod" (list . (pick .Values.coordinator "nodeSelector" "tolerations")) | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: ask
      image: {{ include "shoal.image" . | quote }}
      command: [curl, --silent, --show-error, --fail-with-body, --max-time, "120"]
      args:
        - --retry
        - "6"
        - --retry-connrefused
        {{- /* Several models are only listed, since asking one might unload another. */}}
        {{- if not .Values.models }}
        - --json
        - '{"prompt": "Hello", "max_tokens": 4}'
        {{- end }}
        {{- if .Values.apiKey.enabled }}
        - --oauth2-bearer
        - $(API_KEY)
        {{- end }}
        {{- if .Values.coordinator.httpsSecret }}
        # That certificate names the public host, not the Service.
        - --insecure
        {{- end }}
        - {{ include "shoal.scheme" . }}://{{ include "shoal.name" . }}.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}/v1/{{ if .Values.models }}models{{ else }}completions{{ end }}
      {{- if .Values.apiKey.enabled }}
      env:
        - name: API_KEY
          valueFrom:
            secretKeyRef: {name: {{ include "shoal.apiKeySecret" . | quote }}, key: api-key}
      {{- end }}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
      {{- include "shoal.container" . | nindent 6 }}
