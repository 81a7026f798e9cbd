{{- $labels := include "intarsia.labels" (list . "migration") -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "intarsia.name" . }}-migration
  labels: {{- $labels | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "intarsia.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: migration
          {{- include "intarsia.container" (list . "cpu") | nindent 10 }}
          args: [db, upgrade]
