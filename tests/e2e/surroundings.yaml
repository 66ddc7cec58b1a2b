# What a release finds in its cluster. $names are filled in by release.py.
# Neither operator runs. Their kinds are accepted, and autoscaler.py and `prometheus` play their parts.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: scaledobjects.keda.sh}
spec:
  group: keda.sh
  scope: Namespaced
  names: {kind: ScaledObject, plural: scaledobjects}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
# The embedder, the reranker and the tools' book, which the test reads from outside.
apiVersion: v1
kind: PersistentVolume
metadata: {name: shared}
spec:
  storageClassName: shared
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  hostPath: {path: $shared}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: shared}
spec:
  storageClassName: shared
  volumeName: shared
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
# The audit reads the database itself.
apiVersion: v1
kind: Service
metadata: {name: audit}
spec:
  type: NodePort
  selector: {app.kubernetes.io/component: postgres}
  ports: [{port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: audit}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: postgres}}
  ingress: [{}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: prometheus}
data:
  prometheus.yaml: |
    scrape_configs:
      - job_name: baton
        scrape_interval: 5s
        honor_labels: true
        dns_sd_configs:
          - {names: [baton-metrics.baton.svc.cluster.local], type: A, port: 9464, refresh_interval: 5s}
        relabel_configs:
          - {target_label: namespace, replacement: baton}
---
apiVersion: v1
kind: Service
metadata: {name: prometheus}
spec:
  type: NodePort
  selector: {app: prometheus}
  ports: [{port: 9090}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: prometheus}
spec:
  selector: {matchLabels: {app: prometheus}}
  template:
    metadata: {labels: {app: prometheus}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65534, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: prometheus
          image: $prometheus
          args: [--config.file=/config/prometheus.yaml, --storage.tsdb.path=/data]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: config, mountPath: /config}, {name: data, mountPath: /data}]
      volumes: [{name: config, configMap: {name: prometheus}}, {name: data, emptyDir: {}}]
