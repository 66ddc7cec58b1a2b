{{- $tlsSecret := .Values.gateway.tlsSecret -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "baton.metadata" (list $ "test") | nindent 2 }}
data:
  workflow.yaml: {{ .Files.Get "smoke-test.yaml" | toJson }}
---
apiVersion: v1
kind: Pod
metadata: {{- include "baton.metadata" (list $ "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec: {{- include "baton.pod" (list $ "test" (pick .Values.defaults "nodeSelector" "tolerations") 10001) | nindent 2 }}
  restartPolicy: Never
  activeDeadlineSeconds: 240
  containers:
    - name: test
      image: {{ quote .Values.image }}
      command: [baton, run, --workflow, /etc/baton-test/workflow.yaml]
      env:
        - {name: BATON_SERVER, value: "{{ if $tlsSecret }}tls://{{ end }}{{ include "baton.name" . }}-gateway:50051"}
        {{- if $tlsSecret }}
        - {name: BATON_CA_FILE, value: /etc/baton-test/ca.crt}
        {{- end }}
        {{- if .Values.auth.enabled }}
        {{- include "baton.secretVariable" (list $ "BATON_API_KEY" "auth" "api-key") | nindent 8 }}
        {{- end }}
      resources:
        requests: {cpu: 50m, memory: 128Mi}
        limits: {memory: 512Mi}
      {{- include "baton.containerSecurity" . | nindent 6 }}
      volumeMounts:
        - {name: files, mountPath: /etc/baton-test, readOnly: true}
  volumes:
    - name: files
      projected:
        sources:
          - configMap: {name: {{ include "baton.name" . }}-test}
          {{- with $tlsSecret }}
          - secret: {name: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
          {{- end }}
