{{/* Every Deployment of Baton's own, by component, with `defaults` merged in. */}}
{{- define "baton.workloads" -}}
{{- $own := dict }}
{{- range $service, $values := .Values.services }}
  {{- $_ := set $own $service (merge (dict "service" $service) $values) }}
{{- end }}
{{- $_ := set $own.executor "pool" "default" }}
{{- range $pool, $values := .Values.pools }}
  {{- $_ := set $own (print "executor-" $pool) (merge (dict "service" "executor" "pool" $pool) $values) }}
{{- end }}
{{- range $component, $values := $own }}
  {{- $workload := mergeOverwrite (deepCopy $.Values.defaults) $values }}
  {{- range list "env" "envFrom" "volumes" "volumeMounts" "egress" }}
    {{- $_ := set $workload . (concat (get $.Values.defaults . | default list) (get $values . | default list)) }}
  {{- end }}
  {{- $_ := set $workload "usesDatabase" (has $workload.service (list "gateway" "memory" "recorder")) }}
  {{- $_ := set $own $component $workload }}
{{- end }}
{{- toYaml $own }}
{{- end }}

{{/* What every pod's spec has. Takes (list $ COMPONENT VALUES USER). */}}
{{- define "baton.pod" -}}
{{- $ := first . }}
{{- $component := index . 1 }}
{{- $user := last . -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ $user }}
  runAsGroup: {{ $user }}
  fsGroup: {{ $user }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "baton.selector" (list $ $component) | nindent 8 }}
  {{- end }}
{{- $optional := pick (index . 2) "serviceAccountName" "runtimeClassName" "nodeSelector" "tolerations" "affinity" }}
{{- range $key, $value := set $optional "imagePullSecrets" $.Values.imagePullSecrets }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "baton.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "baton.cacheVolume" -}}
- name: cache
  {{- if .cacheClaim }}
  persistentVolumeClaim: {claimName: {{ quote .cacheClaim }}}
  {{- else }}
  emptyDir: {}
  {{- end }}
{{- end }}

{{- define "baton.dataClaim" -}}
volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      {{- with .storageClass }}
      storageClassName: {{ quote . }}
      {{- end }}
      resources:
        requests: {storage: {{ int .storageGi }}Gi}
{{- end }}

{{- define "baton.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "baton.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "baton.selector" . | nindent 6 }}
{{- end }}
