# Build the images with deploy/Dockerfile, and push them where your nodes can pull them.
image:
  repository: shoal
  tag: ""  # the chart's appVersion; workers with a GPU add -cuda or -rocm
  pullPolicy: IfNotPresent
  pullSecrets: []  # names of Secrets

model:
  # REPO[:QUANT] on huggingface.co. Not used if `file` is set.
  hub: OnlyTextLLMs/Qwen3.5-2B-OnlyText-GGUF:Q4_K_M
  # A Secret with the key `token`, for a private or gated model.
  hubTokenSecret: ""
  # A GGUF file, by its path in `volume`.
  file: ""
  # Any source of a pod's volume, such as {persistentVolumeClaim: {claimName: models}}.
  volume: {}
  # Mount `volume` on the workers too. Otherwise each is sent its share, and keeps it in its cache.
  onWorkers: false

# Several models, in place of `model.hub` and `model.file`. Under each name go the keys of its
# [models.NAME] table, and `model.volume` is at /models. For example:
#   chat: {hf-repo: Qwen/Qwen3-0.6B, ctx-size: 32768}
#   embed: {model: /models/minilm.gguf, pinned: true}
models: {}

# Mutual TLS between the pods.
tls:
  # generated: made at the first install, and kept over upgrades.
  # certManager: issued and renewed by cert-manager.
  # existingSecret: a Secret with ca.crt, tls.crt and tls.key, as `shoal certs` writes them.
  # none: plain text.
  source: generated
  existingSecret: ""
  # For certManager, such as {kind: ClusterIssuer, name: shoal}. If empty, a CA is made for this
  # release. Whoever holds a certificate for `name` from the issuer can use the workers.
  issuerRef: {}
  # The DNS name that every certificate must carry.
  name: shoal

# What clients must send. With neither a value nor a Secret, one is made and kept over upgrades.
apiKey:
  enabled: true
  value: ""
  existingSecret: ""  # with the key `api-key`

logs:
  level: info
  format: text  # or json

coordinator:
  args: []  # more flags of `shoal serve`, such as [--ctx-size=65536]
  env: []
  # A kubernetes.io/tls Secret, to serve the API over HTTPS.
  httpsSecret: ""
  # Holds the downloaded model.
  cache:
    persistent: true
    size: 20Gi
    storageClass: ""
  resources:
    requests: {cpu: 250m, memory: 512Mi}
  terminationGracePeriodSeconds: 60
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  priorityClassName: ""

worker:
  replicas: 2
  # none, amd or nvidia. A worker takes one GPU, so a node with four runs four workers.
  gpu: none
  image: ""  # the whole reference, in place of the one that follows from `image` and `gpu`
  args: []  # more flags of `shoal worker`
  env: []
  # Holds the worker's share of the weights. Kubernetes cannot change this after the install.
  cache:
    persistent: true
    size: 20Gi
    storageClass: ""
  # A worker runs a thread for each CPU that it requests, and plans within its memory limit.
  resources:
    requests: {cpu: 1, memory: 3Gi}
    limits: {memory: 3Gi}
  # DoNotSchedule makes the spreading over nodes strict.
  whenUnspread: ScheduleAnyway
  # The nodes' groups that own the GPU's device files, by number.
  supplementalGroups: []
  runtimeClassName: ""
  terminationGracePeriodSeconds: 60
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  priorityClassName: ""

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

service:
  type: ClusterIP
  port: 8080
  annotations: {}

# Node drains take one worker at a time.
disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Only this release's pods reach its workers, and workers reach nothing but each other.
networkPolicy:
  enabled: true
  # NetworkPolicy peers that may call the API, Prometheus among them. If empty, anyone may.
  apiFrom: []

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  # Replies stream for minutes, and prompts may be many megabytes: raise your proxy's limits here.
  annotations: {}

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor:
    enabled: false
    interval: 15s
    labels: {}
    tlsConfig: {}  # with coordinator.httpsSecret
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar to find.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
