{{- range $section, $key := dict "auth" "api-key" "nats" "password" "postgres" "password" }}
{{- $values := get $.Values $section }}
{{- if and $values.enabled (not $values.existingSecret) }}
{{- $present := lookup "v1" "Secret" $.Release.Namespace (include "baton.secretName" (list $ $section)) }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "baton.metadata" (list $ $section) | nindent 2 }}
  annotations:
    # The volumes outlive the release, and a new password would not open the old database.
    helm.sh/resource-policy: keep
data:
  {{ $key }}: {{ dig "data" $key (randAlphaNum 40 | b64enc) $present | quote }}
{{- end }}
{{- end }}
