{{- $hasTls := not (empty .Values.gateway.tlsSecret) -}}
apiVersion: v1
kind: Service
metadata: {{- include "baton.metadata" (list $ "gateway") | nindent 2 }}
  {{- with .Values.gateway.serviceAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.gateway.serviceType }}
  selector: {{- include "baton.selector" (list $ "gateway") | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: {{ ternary "https" "kubernetes.io/h2c" $hasTls }}}
    - {name: http, port: 8080, targetPort: http, appProtocol: {{ ternary "https" "http" $hasTls }}}
{{- range $protocol := list "grpc" "http" }}
{{- $ingress := get $.Values.ingress $protocol }}
{{- if $ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "baton.metadata" (list $ $protocol) | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $.Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls:
    - {secretName: {{ quote . }}, hosts: [{{ quote $ingress.host }}]}
  {{- end }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "baton.name" $ }}-gateway
                port: {name: {{ $protocol }}}
{{- end }}
{{- end }}
