{{- with .Values.models }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "shoal.name" $ }}-models
  labels: {{- include "shoal.labels" (list $ "coordinator") | nindent 4 }}
data:
  {{- /* Helm holds every number as a float, which toToml would write with a point. */}}
  models.toml: |
    {{- range $name, $settings := . }}
    [models.{{ toJson $name }}]
    {{- range $key, $value := $settings }}
    {{ toJson $key }} = {{ toJson $value }}
    {{- end }}
    {{- end }}
{{- end }}
