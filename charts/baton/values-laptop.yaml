# One of everything, for kind, minikube or k3d with 2 CPUs and 8 GiB. The model is the small local one.
defaults:
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 128Mi}

nats:
  replicas: 1
  storageGi: 2
  resources:
    requests: {cpu: 50m, memory: 128Mi}

postgres:
  storageGi: 2
  resources:
    requests: {cpu: 50m, memory: 256Mi}

autoscaling:
  enabled: false
