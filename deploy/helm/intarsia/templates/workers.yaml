{{- range $name, $worker := .Values.workers }}
{{- if $worker.replicas }}
{{- $labels := include "intarsia.labels" (list $ (printf "worker-%s" $name)) }}
{{- if not (has $worker.device (list "cpu" "cuda")) }}
{{- fail (printf "set workers.%s.device to cpu or cuda" $name) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "intarsia.name" $ }}-worker-{{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $worker.replicas }}
  # A new pod may need the card or the node that an old one holds.
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "intarsia.pod" $ | nindent 6 }}
      nodeSelector: {{ $worker.nodeSelector | default dict | toJson }}
      tolerations: {{ $worker.tolerations | default list | toJson }}
      {{- if eq $worker.device "cpu" }}
      # Pods share no timing lock, so two on one node would disturb each other's measurements.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- $labels | nindent 18 }}
      {{- end }}
      containers:
        - name: worker
          {{- include "intarsia.container" (list $ $worker.device) | nindent 10 }}
          args: [worker, --device, {{ $worker.device }}]
          resources: {{ $worker.resources | default dict | toJson }}
          {{- $beating := `find "$INTARSIA_HOME/scratch" -maxdepth 2 -name heartbeat -mmin -5 | grep -q .` }}
          startupProbe:
            exec: { command: [sh, -c, {{ quote $beating }}] }
            periodSeconds: 5
            failureThreshold: 72
          livenessProbe:
            exec: { command: [sh, -c, {{ quote $beating }}] }
            periodSeconds: 60
            timeoutSeconds: 10
{{- end }}
{{- end }}
