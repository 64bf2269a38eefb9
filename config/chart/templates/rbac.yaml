{{- if not .Values.controller.enabled }}
{{- if gt (len (compact (list .Values.adopt .Values.injectOnly .Values.caSecret))) 1 }}
{{- fail "adopt, injectOnly and caSecret exclude each other: keep one" }}
{{- end }}
{{- $name := include "certkeel.name" . | quote }}
{{- $secret := include "certkeel.secret" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ quote $secret }}], verbs: [get, list, watch, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  {{- if .Values.injectOnly }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote $secret }}], verbs: [get, list, watch]}
  {{- else }}
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ list $secret (printf "%s-ca" $secret) | toJson }}, verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  {{- end }}
  {{- with .Values.caSecret }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote . }}], verbs: [get, list, watch]}
  {{- end }}
  - {apiGroups: [""], resources: [services], resourceNames: [{{ include "certkeel.service" . | quote }}], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - apiGroups: [apps]
    resources: [{{ quote .Values.workload.resource }}]
    resourceNames: [{{ .Values.workload.name | default .Release.Name | quote }}]
    verbs: [list, watch{{ if include "certkeel.restarts" . }}, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}}
rules:
  {{- range include "certkeel.targets" . | fromYamlArray }}
  {{- if .names }}
  - {apiGroups: [{{ .group }}], resources: [{{ .resource }}], resourceNames: {{ toJson .names }}, verbs: [get, list, watch, patch]}
  {{- end }}
  {{- end }}
{{- range list "Role" "ClusterRole" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: {{ $name }}
  {{- if eq . "Role" }}
  namespace: {{ quote $.Release.Namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "certkeel.serviceAccount" $ | quote }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
