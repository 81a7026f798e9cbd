{{- $labels := include "intarsia.labels" (list . "api") -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "intarsia.name" . }}-api
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ .Values.api.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {{ toJson .Values.api.podAnnotations }}
    spec:
      {{- include "intarsia.pod" . | nindent 6 }}
      containers:
        - name: api
          {{- include "intarsia.container" (list . "cpu") | nindent 10 }}
          args: [serve, --host, 0.0.0.0, --port, "8000", --workers, "0"]
          ports:
            - { name: http, containerPort: 8000 }
          resources: {{ toJson .Values.api.resources }}
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: {{ quote .Values.api.readinessPath }}, port: http }
            timeoutSeconds: 5
          lifecycle:
            # Requests keep coming until the Service has heard that this pod is going.
            preStop:
              exec: { command: [sleep, "5"] }
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "intarsia.name" . }}
  labels: {{- $labels | nindent 4 }}
spec:
  type: {{ .Values.api.serviceType }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - { name: http, port: 8000, targetPort: http }
