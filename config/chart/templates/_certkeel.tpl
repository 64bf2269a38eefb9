{{/* A parent chart passes `.Subcharts.certkeel` to any of these. */}}

{{- define "certkeel.service" }}{{ .Values.service | default .Release.Name }}{{ end }}
{{- define "certkeel.serviceAccount" }}{{ .Values.serviceAccount | default .Release.Name }}{{ end }}
{{- define "certkeel.secret" }}{{ .Values.secret | default (printf "%s-tls" (include "certkeel.service" .)) }}{{ end }}
{{- define "certkeel.name" }}certkeel.{{ .Release.Namespace }}.{{ include "certkeel.service" . }}{{ end }}

{{- define "certkeel.image" }}
{{- $image := .Values.image | default dict }}
{{- if kindIs "string" $image }}{{ $image }}
{{- else }}{{ $image.repository | default "certkeel" }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}

{{/* Not empty if certkeel may patch the workload. That is the right to run anything, unless the policy confines it. */}}
{{- define "certkeel.restarts" }}
{{- $confined := and .Values.policy.enabled (not (has .Values.workload.resource .Values.policy.except)) }}
{{- if and $confined (ne (toString .Values.restartAfter) "never") (not .Values.forwardPort) }}true{{ end }}
{{- end }}

{{- define "certkeel.targets" }}
{{- $own := ternary (list (include "certkeel.service" .)) list (not (empty .Values.webhook.rules)) }}
- {flag: validating, group: admissionregistration.k8s.io, resource: validatingwebhookconfigurations, names: {{ concat (list) .Values.validating $own | toJson }}}
- {flag: mutating, group: admissionregistration.k8s.io, resource: mutatingwebhookconfigurations, names: {{ toJson .Values.mutating }}}
- {flag: crd, group: apiextensions.k8s.io, resource: customresourcedefinitions, names: {{ toJson .Values.crds }}}
- {flag: api-service, group: apiregistration.k8s.io, resource: apiservices, names: {{ toJson .Values.apiServices }}}
{{- end }}

{{/* An item for `volumes`. Mount it in the webhook's container by the name `certkeel`. */}}
{{- define "certkeel.volume" -}}
- name: certkeel
  secret: {secretName: {{ include "certkeel.secret" . | quote }}, optional: true}
{{- end }}

{{/* An item for `initContainers`. */}}
{{- define "certkeel.sidecar" -}}
- name: certkeel
  image: {{ include "certkeel.image" . | quote }}
  restartPolicy: Always
  args:
    - run
    - {{ printf "--service=%s" (include "certkeel.service" .) | quote }}
    - {{ printf "--secret=%s" (include "certkeel.secret" .) | quote }}
    {{- range $target := include "certkeel.targets" . | fromYamlArray }}
    {{- range $target.names }}
    - {{ printf "--%s=%s" $target.flag . | quote }}
    {{- end }}
    {{- end }}
    - --health-addr=:{{ int .Values.healthPort }}
    {{- if .Values.forwardPort }}
    - --listen=:{{ int .Values.port }}
    - --forward=127.0.0.1:{{ int .Values.forwardPort }}
    {{- else }}
    - --cert-dir=/var/run/certkeel
    - --verify-port={{ int .Values.port }}
    {{- end }}
    {{- if include "certkeel.restarts" . }}
    - {{ printf "--restart-after=%v" .Values.restartAfter | quote }}
    {{- end }}
    {{- if .Values.adopt }}
    - --adopt
    {{- end }}
    {{- if .Values.injectOnly }}
    - --inject-only
    {{- end }}
    {{- with .Values.caSecret }}
    - {{ printf "--ca-secret=%s" . | quote }}
    {{- end }}
    {{- range .Values.extraArgs }}
    - {{ quote . }}
    {{- end }}
  env:
    - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
    - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
  ports:
    - {name: certkeel, containerPort: {{ int .Values.healthPort }}}
  startupProbe: {httpGet: {path: /startupz, port: certkeel}, periodSeconds: 1, failureThreshold: 1000000}
  livenessProbe: {httpGet: {path: /livez, port: certkeel}, periodSeconds: 20, timeoutSeconds: 5}
  {{- if .Values.readinessProbe }}
  readinessProbe: {httpGet: {path: /readyz, port: certkeel}, periodSeconds: 5, timeoutSeconds: 5}
  {{- end }}
  resources: {{ toJson .Values.resources }}
  securityContext: {{ toJson .Values.securityContext }}
  {{- if not .Values.forwardPort }}
  volumeMounts:
    - {name: certkeel, mountPath: /var/run/certkeel, readOnly: true}
  {{- end }}
{{- end }}
