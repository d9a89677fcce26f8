{{/* What the pods have in common. Those that take a list are given the root context, then the
     component's values. */}}

{{- define "shoal.pod" -}}
{{- $ := first . }}{{ $own := last . -}}
automountServiceAccountToken: false
{{- /* A Service called shoal would set SHOAL_PORT, which is also the flag --port. */}}
enableServiceLinks: false
{{- /* Process 1 ignores a signal that it has no handler for, as during a download. */}}
shareProcessNamespace: true
securityContext:
  {{- merge (pick $own "supplementalGroups") $.Values.podSecurityContext | toYaml | nindent 2 }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick $own "affinity" "nodeSelector" "priorityClassName" "runtimeClassName" "terminationGracePeriodSeconds" "tolerations" }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "shoal.container" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{- define "shoal.args" -}}
- --log-level={{ .Values.logs.level }}
- --log-format={{ .Values.logs.format }}
{{- if eq .Values.tls.source "none" }}
- --insecure
{{- else }}
- --tls-dir=/etc/shoal/tls
- --tls-name={{ .Values.tls.name }}
{{- end }}
{{- end }}

{{/* Given the scheme, the path that says whether the pod is ready, and the least seconds before it
     is. /live is 200 from the start, however long a download or a load takes, so only readiness
     waits for them. */}}
{{- define "shoal.probes" -}}
startupProbe:
  httpGet: {path: /live, port: http, scheme: {{ upper (first .) }}}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 150
livenessProbe:
  httpGet: {path: /live, port: http, scheme: {{ upper (first .) }}}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: {{ index . 1 }}, port: http, scheme: {{ upper (first .) }}}
  initialDelaySeconds: {{ last . }}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 3
{{- end }}

{{/* These two are given the root context, then whether the pod reads the model's volume. */}}
{{- define "shoal.mounts" -}}
- {name: cache, mountPath: /cache}
- {name: tmp, mountPath: /tmp}
{{- if ne (first .).Values.tls.source "none" }}
- {name: tls, mountPath: /etc/shoal/tls, readOnly: true}
{{- end }}
{{- if last . }}
- {name: models, mountPath: /models, readOnly: true}
{{- end }}
{{- end }}

{{- define "shoal.volumes" -}}
{{- $ := first . -}}
- {name: tmp, emptyDir: {}}
{{- if ne $.Values.tls.source "none" }}
- name: tls
  secret: {secretName: {{ include "shoal.tlsSecret" $ | quote }}, defaultMode: 0440}
{{- end }}
{{- if last . }}
{{- if not $.Values.model.volume }}{{ fail "model.file and model.onWorkers need a model.volume" }}{{ end }}
- name: models
  {{- toYaml $.Values.model.volume | nindent 2 }}
{{- end }}
{{- end }}
