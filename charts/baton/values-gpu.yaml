# Production on GPUs. It expects NVIDIA's device plugin, KEDA, kube-prometheus-stack in the namespace
# `monitoring`, a Secret `baton-database` with a `url`, and a ReadWriteMany claim `baton-models`.
# Each Triton pod needs a GPU of 32 GB or more, with driver 590: see docs/guides/triton.md.
config:
  database: {retention_days: 90}

defaults:
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 2Gi}

services:
  executor:
    maxReplicas: 32

nats:
  storageGi: 100
  resources:
    requests: {cpu: "2", memory: 8Gi}
    limits: {memory: 8Gi}

postgres:
  enabled: false
  existingSecret: baton-database

triton:
  enabled: true
  replicas: 2
  maxReplicas: 8
  cacheClaim: baton-models
  engineArgs: {max_model_len: 32768}

autoscaling:
  prometheusUrl: http://prometheus-operated.monitoring:9090

monitoring:
  serviceMonitor: true
  alerts: true
  dashboard: true
  labels: {release: kube-prometheus-stack}

networkPolicy:
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
