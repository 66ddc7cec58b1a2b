apiVersion: 1
providers:
  - {name: Baton, options: {path: /etc/grafana/dashboards}}
