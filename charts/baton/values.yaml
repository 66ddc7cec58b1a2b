# Built from infra/Dockerfile, and pushed where your nodes can pull it.
image: baton:0.2.0
imagePullSecrets: []

# Baton's own configuration, as in baton.yaml. It lands in a ConfigMap, so it holds no secrets.
# The chart adds addresses, and what follows from `nats`, `postgres`, `triton` and `pools`.
config:
  log: {format: json}
  # A stopping pod's grace period is this and 15 s more.
  workers: {drain_s: 25}

auth:
  # false serves anybody who can reach the gateway, until a key is created.
  enabled: true
  # A Secret whose `api-key` is the operator's key. Empty: one is generated.
  existingSecret: ""

webhooks:
  # A Secret with a key for each `secret_env` in `config.webhooks`. Only recorders get it.
  existingSecret: ""

# Python modules for `config.tools.python`, by file name. Only executors get them.
#   --set-file 'toolFiles.shop\.py=shop.py'
toolFiles: {}

# For every service and pool. Each may override any of these keys. The lists `env`, `envFrom`,
# `volumes`, `volumeMounts` and `egress` are added to, not replaced.
defaults:
  # Empty: `image`.
  image: ""
  # With autoscaling, the fewest.
  replicas: 2
  maxReplicas: 10
  # The batons, calls or requests that one replica should hold before KEDA adds another.
  backlogPerReplica: 500
  # The same for CPU. A service's own work keeps at most one core busy.
  cpuPerReplica: 700m
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  # A PersistentVolumeClaim that keeps downloaded models. Empty: each pod downloads its own.
  cacheClaim: ""
  env: []
  envFrom: []
  volumes: []
  volumeMounts: []
  # NetworkPolicy rules for what else it may reach.
  egress: []
  serviceAccountName: ""
  runtimeClassName: ""
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

services:
  # Most open requests only wait for a result, and cost little.
  gateway:
    backlogPerReplica: 2000
  planner: {}
  # Serves the pool `default`. Its sandbox, like the verifier's, runs as much code at once as its
  # limit has CPUs, and each run may use 1 GiB.
  executor:
    resources: {limits: {cpu: "3", memory: 4Gi}}
  verifier:
    resources: {limits: {cpu: "3", memory: 4Gi}}
  # Its calls share 15 connections to the database.
  memory:
    backlogPerReplica: 50
  # Runs the embedder, the reranker and any local model.
  inference:
    resources:
      requests: {memory: 1Gi}
      limits: {memory: 6Gi}
  recorder:
    maxReplicas: 4

# More executors, each for the tools that match its globs. A pool takes nothing from
# `services.executor`, so their secrets stay apart.
#   payments:
#     tools: [shop.*]
#     envFrom: [{secretRef: {name: shop}}]
pools: {}

gateway:
  serviceType: ClusterIP
  serviceAnnotations: {}
  # A kubernetes.io/tls Secret, for the gateway itself to speak TLS, over gRPC and HTTP.
  # `helm test` needs it to have a `ca.crt`, and to name the gateway's Service.
  tlsSecret: ""

# Each protocol has an Ingress of its own, made if it has a host.
ingress:
  className: ""
  http: {host: "", tlsSecret: "", annotations: {}}
  # Most controllers need an annotation to speak gRPC to a back end.
  grpc: {host: "", tlsSecret: "", annotations: {}}

nats:
  # false: name your own in `config.nats`.
  enabled: true
  # A Secret with a `password` of letters and digits. Empty: the chart's own NATS gets a new one.
  existingSecret: ""
  image: nats:2.15.1-alpine
  # 1, 3 or 5. Each syncs every write to disk, unless `config.nats.sync_always` is false.
  replicas: 3
  # JetStream may fill 90% of it.
  storageGi: 20
  storageClass: ""
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 4Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

postgres:
  # One server, with no backups. false: use your own, which needs pgvector.
  enabled: true
  # A Secret with the `password` of the chart's own server (empty: one is generated),
  # or with the whole `url` of yours.
  existingSecret: ""
  image: pgvector/pgvector:pg18
  storageGi: 20
  storageClass: ""
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 4Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

triton:
  # Serves embeddings, and every model in `config.models` that has `backend: triton` and no `url`.
  # With no `config.models`, it is the model `default`.
  enabled: false
  image: nvcr.io/nvidia/tritonserver:25.12-vllm-python-py3
  model: Qwen/Qwen3-8B
  # vLLM's arguments, such as max_model_len or tensor_parallel_size.
  engineArgs: {}
  replicas: 1
  maxReplicas: 4
  # Model calls, waiting or running, that one replica should hold before KEDA adds another.
  backlogPerReplica: 256
  resources:
    requests: {cpu: "4", memory: 32Gi}
    limits: {memory: 64Gi, nvidia.com/gpu: 1}
  sharedMemory: 8Gi
  # A PersistentVolumeClaim for the weights, ReadWriteMany if replicas are on several nodes.
  # Empty: each pod downloads its own.
  cacheClaim: ""
  # How long a pod may take to download and load the model.
  startupMinutes: 30
  # For HF_TOKEN, say.
  env: []
  envFrom: []
  runtimeClassName: ""
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  affinity: {}

autoscaling:
  enabled: true
  # A Prometheus that scrapes Baton. With it, KEDA scales on backlog; without it, only CPU counts.
  prometheusUrl: ""

monitoring:
  # Both need Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # Whatever your Prometheus selects those by, such as {release: kube-prometheus-stack}.
  labels: {}
  # A ConfigMap labelled for Grafana's dashboard sidecar.
  dashboard: false

networkPolicy:
  enabled: true
  # Who may reach the gateway, as NetworkPolicy peers. Empty: anybody.
  clients: []
  # Who may read metrics, which have a port of their own and need no key.
  scrapers:
    - namespaceSelector: {}
  # Of your own PostgreSQL, whose URL the chart cannot read.
  databasePort: 5432
