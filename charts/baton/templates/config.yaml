apiVersion: v1
kind: ConfigMap
metadata: {{- include "baton.metadata" (list $ "config") | nindent 2 }}
data:
  baton.yaml: | {{- include "baton.config" . | nindent 4 }}
{{- with .Values.toolFiles }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "baton.metadata" (list $ "tools") | nindent 2 }}
data: {{- toYaml . | nindent 2 }}
{{- end }}
