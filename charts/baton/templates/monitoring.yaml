{{/* Takes (list $ COMPONENT). The body ends inside `endpoints`. */}}
{{- define "baton.serviceMonitor" -}}
{{- $ := first . -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "baton.metadata" . | nindent 2 }}
    {{- with $.Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "baton.selector" . | nindent 6 }}
  endpoints:
{{- end }}

{{- if .Values.monitoring.serviceMonitor }}
apiVersion: v1
kind: Service
metadata: {{- include "baton.metadata" (list $ "metrics") | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "baton.releaseSelector" . | nindent 4 }}
    baton/metrics: "true"
  ports:
    - {name: metrics, port: 9464}
---
{{ include "baton.serviceMonitor" (list $ "metrics") }}
    - port: metrics
      interval: 15s
      # Or Prometheus would put this Service's name in place of Baton's own `service` label.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "baton.name" . }}}
{{- if .Values.triton.enabled }}
---
{{ include "baton.serviceMonitor" (list $ "triton") }}
    - {port: metrics, interval: 15s}
{{- end }}
{{- end }}

{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "baton.metadata" (list $ "alerts") | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- include "baton.infraFile" (list $ "monitoring/alerts.yaml") | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "baton.metadata" (list $ "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  baton.json: {{ include "baton.infraFile" (list $ "monitoring/dashboard.json") | toJson }}
{{- end }}
