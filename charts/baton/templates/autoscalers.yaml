{{/* Calls waiting for admission, and those in flight: by waiting calls alone, having enough
replicas would look like needing none. Takes label matchers. */}}
{{- define "baton.modelCallsQuery" -}}
(sum(baton_model_calls_waiting{ {{- . -}} }) or vector(0)) + (sum(baton_model_calls_running{ {{- . -}} }) or vector(0))
{{- end }}

{{/* The work that a service has been given and has not finished. Takes (list MATCHERS WORKLOAD). */}}
{{- define "baton.backlogQuery" -}}
{{- $matchers := first . }}
{{- with last . }}
  {{- if eq .service "gateway" }}
    {{- printf "sum(baton_api_requests_open{%s})" $matchers }}
  {{- else if eq .service "memory" }}
    {{- printf "sum(baton_memory_calls_open{%s})" $matchers }}
  {{- else if eq .service "inference" }}
    {{- include "baton.modelCallsQuery" $matchers }}
  {{- else }}
    {{- $matchers = printf "%s,service=%q" $matchers .service }}
    {{- with .pool }}{{ $matchers = printf "%s,pool=%q" $matchers . }}{{ end }}
    {{- /* Several processes report each lane's backlog. */}}
    {{- printf "sum(max by (lane) (baton_backlog_batons{%s}))" $matchers }}
  {{- end }}
{{- end }}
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
{{- if $hasKeda }}
{{ include "baton.scaledObject" (list $ $component . (include "baton.backlogQuery" (list $release .))) }}
{{- else }}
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
