{{- $name := printf "%s-worker" (include "shoal.name" .) }}
{{- $self := list . "worker" }}
{{- $own := .Values.worker }}
{{- $gpu := get (dict
      "none" (dict "suffix" "")
      "amd" (dict "suffix" "-rocm" "resource" "amd.com/gpu" "device" "hip:0")
      "nvidia" (dict "suffix" "-cuda" "resource" "nvidia.com/gpu" "device" "cuda:0")) $own.gpu }}
{{- $resources := deepCopy ($own.resources | default dict) }}
{{- with $gpu.resource }}
{{- $_ := set $resources "limits" (merge (dict . 1) ($resources.limits | default dict)) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "shoal.labels" $self | nindent 4 }}
spec:
  replicas: {{ $own.replicas }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "shoal.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "shoal.labels" $self | nindent 8 }}
      annotations: {{- toYaml $own.podAnnotations | nindent 8 }}
    spec:
      {{- include "shoal.pod" (list . $own) | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: {{ $own.whenUnspread }}
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: {{- include "shoal.selector" $self | nindent 14 }}
      containers:
        - name: worker
          image: {{ $own.image | default (print (include "shoal.image" .) $gpu.suffix) | quote }}
          command: [shoal, worker]
          args:
            - --listen=0.0.0.0:50052
            - --metrics-listen=0.0.0.0:9052
            - --threads=$(REQUESTED_CPUS)
            {{- with $gpu.device }}
            - --device={{ . }}
            {{- end }}
            {{- if .Values.model.onWorkers }}
            - --model-dir=/models
            {{- end }}
            {{- include "shoal.args" . | nindent 12 }}
            {{- with $own.args }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - {name: XDG_CACHE_HOME, value: /cache}
            - name: REQUESTED_CPUS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu, divisor: "1"}
            {{- with $own.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: grpc, containerPort: 50052}
            - {name: http, containerPort: 9052}
          resources: {{- toYaml $resources | nindent 12 }}
          {{- include "shoal.container" . | nindent 10 }}
          {{- /* A rollout or a drain takes the next worker once this one is ready, so the coordinator
                 must have found it by then: CoreDNS caches for 30 s, and is asked every 5 s. A
                 parallel StatefulSet may ignore minReadySeconds. */}}
          {{- include "shoal.probes" (list "http" "/health" 40) | nindent 10 }}
          volumeMounts: {{- include "shoal.mounts" (list . .Values.model.onWorkers) | nindent 12 }}
      volumes:
        {{- include "shoal.volumes" (list . .Values.model.onWorkers) | nindent 8 }}
  {{- if not $own.cache.persistent }}
        - name: cache
          emptyDir: {sizeLimit: {{ $own.cache.size }}}
  {{- else }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: cache}
      spec: {{- include "shoal.claim" $own.cache | nindent 8 }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "shoal.labels" $self | nindent 4 }}
spec:
  clusterIP: None
  # The coordinator then knows of workers that are still starting, and its first plan waits for them.
  publishNotReadyAddresses: true
  selector: {{- include "shoal.selector" $self | nindent 4 }}
  ports:
    - {name: grpc, port: 50052, targetPort: grpc, appProtocol: tcp}
{{- if .Values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "shoal.labels" $self | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "shoal.selector" $self | nindent 6 }}
{{- end }}
