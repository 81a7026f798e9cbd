{{- define "intarsia.name" -}}
{{- ternary .Release.Name (printf "%s-intarsia" .Release.Name) (contains "intarsia" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{/* Takes the root context and a component's name. */}}
{{- define "intarsia.labels" -}}
app.kubernetes.io/name: intarsia
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . | quote }}
{{- end }}

{{- define "intarsia.pod" -}}
{{- with .Values.serviceAccountName -}}
serviceAccountName: {{ quote . }}
{{ end -}}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
# Kubernetes would otherwise set INTARSIA_PORT and the like.
enableServiceLinks: false
# The pod's first process then reaps the compilers of a killed child.
shareProcessNamespace: true
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
volumes:
  - { name: home, emptyDir: {} }
  - { name: tmp, emptyDir: {} }
  {{- with .Values.blobClaim }}
  - { name: blobs, persistentVolumeClaim: { claimName: {{ quote . }} } }
  {{- end }}
{{- end }}

{{/* Takes the root context and the image's name, cpu or cuda. */}}
{{- define "intarsia.container" -}}
{{- $values := (first .).Values -}}
image: {{ get $values.images (last .) | required (printf "set images.%s to an image built from the Dockerfile" (last .)) | quote }}
envFrom:
  - secretRef:
      name: {{ required "set settingsSecret to a Secret that holds the three URLs" $values.settingsSecret | quote }}
{{- with $values.env }}
env:
  {{- range $name, $value := . }}
  - { name: {{ quote $name }}, value: {{ toString $value | quote }} }
  {{- end }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
volumeMounts:
  - { name: home, mountPath: /var/lib/intarsia }
  - { name: tmp, mountPath: /tmp }
  {{- if $values.blobClaim }}
  - { name: blobs, mountPath: /srv/intarsia/blobs }
  {{- end }}
{{- end }}
