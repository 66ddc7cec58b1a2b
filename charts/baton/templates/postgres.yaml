{{- if .Values.postgres.enabled }}
apiVersion: v1
kind: Service
metadata: {{- include "baton.metadata" (list $ "postgres") | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "baton.selector" (list $ "postgres") | nindent 4 }}
  ports:
    - {name: postgres, port: 5432, appProtocol: tcp}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "baton.metadata" (list $ "postgres") | nindent 2 }}
spec:
  serviceName: {{ include "baton.name" . }}-postgres
  replicas: 1
  selector:
    matchLabels: {{- include "baton.selector" (list $ "postgres") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "baton.selector" (list $ "postgres") | nindent 8 }}
    {{- /* 999 is the image's own user. */}}
    spec: {{- include "baton.pod" (list $ "postgres" .Values.postgres 999) | nindent 6 }}
      terminationGracePeriodSeconds: 60
      containers:
        - name: postgres
          image: {{ quote .Values.postgres.image }}
          # Each gateway, memory and recorder pod may open 15.
          args: [-c, max_connections=400]
          env:
            - {name: POSTGRES_USER, value: baton}
            - {name: POSTGRES_DB, value: baton}
            {{- include "baton.secretVariable" (list $ "POSTGRES_PASSWORD" "postgres" "password") | nindent 12 }}
          ports:
            - {name: postgres, containerPort: 5432}
          # Over TCP, because the server that initialises the database listens only on a socket.
          # There is no liveness probe: a restart would only begin a long recovery again.
          readinessProbe:
            exec:
              command: [pg_isready, --host, 127.0.0.1, --username, baton]
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.postgres.resources | nindent 12 }}
          {{- include "baton.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql}
            - {name: run, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: run, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
  {{- include "baton.dataClaim" .Values.postgres | nindent 2 }}
{{- end }}
