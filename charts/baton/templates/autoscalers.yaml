{{/* Calls waiting for admission, and those in flight: by waiting calls alone, having enough
replicas would look like needing none. Takes label matchers. */}}
{{- define "baton.modelCallsQuery" -}}
(sum(baton_model_calls_waiting{ {{- . -}} }) or vector(0)) + (sum(baton_model_calls_running{ {{- . -}} }) or vector(0))
{{- end }}

{{/* Takes (list $ COMPONENT VALUES QUERY). */}}
{{- define "baton.scaledObject" -}}
{{- $ := first . }}
{{- $component := index . 1 }}
{{- $values := index . 2 -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "baton.metadata" (list $ $component) | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ include "baton.name" $ }}-{{ $component }}}
  minReplicaCount: {{ $values.replicas }}
  maxReplicaCount: {{ max $values.replicas $values.maxReplicas }}
  {{- if eq $component "triton" }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # A pod takes minutes to load its model, so it is not given up for a lull.
        scaleDown: {stabilizationWindowSeconds: 900}
  {{- end }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ quote $.Values.autoscaling.prometheusUrl }}
        query: {{ last . | quote }}
        threshold: {{ int $values.backlogPerReplica | quote }}
    {{- if ne $component "triton" }}
    # The larger demand wins, so CPU still adds replicas while Prometheus is away.
    - type: cpu
      metricType: AverageValue
      metadata: {value: {{ quote $values.cpuPerReplica }}}
    {{- end }}
{{- end }}

{{- if .Values.autoscaling.enabled }}
{{- $hasKeda := .Values.autoscaling.prometheusUrl }}
{{- $release := printf "namespace=%q,job=%q" .Release.Namespace (include "baton.name" .) }}
{{- range $component, $workload := include "baton.workloads" . | fromYaml }}
---
{{- /* The gateway and memory answer requests as they come, so they have no backlog. */}}
{{- if or (not $hasKeda) (has .service (list "gateway" "memory")) }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "baton.metadata" (list $ $component) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "baton.name" $ }}-{{ $component }}}
  minReplicas: {{ .replicas }}
  maxReplicas: {{ max .replicas .maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: {{ quote .cpuPerReplica }}}
{{- else if eq .service "inference" }}
{{ include "baton.scaledObject" (list $ $component . (include "baton.modelCallsQuery" $release)) }}
{{- else }}
{{- $queue := printf "%s,service=%q" $release .service }}
{{- with .pool }}{{ $queue = printf "%s,pool=%q" $queue . }}{{ end }}
{{- /* Several processes report each lane's backlog. */}}
{{ include "baton.scaledObject" (list $ $component . (printf "sum(max by (lane) (baton_backlog_batons{%s}))" $queue)) }}
{{- end }}
{{- end }}

{{- if and $hasKeda .Values.triton.enabled }}
{{- $models := list }}
{{- range $model, $settings := (include "baton.config" . | fromYaml).models }}
  {{- if eq (toString .url) (include "baton.tritonAddress" $) }}
    {{- $models = append $models (regexQuoteMeta $model) }}
  {{- end }}
{{- end }}
---
{{ include "baton.scaledObject" (list $ "triton" .Values.triton (include "baton.modelCallsQuery" (printf "%s,model=~%q" $release (join "|" $models)))) }}
{{- end }}
{{- end }}
