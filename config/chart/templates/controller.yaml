{{- if .Values.controller.enabled }}
{{- if .Values.webhook.image }}{{ fail "controller.enabled and webhook.image exclude each other: install the webhook as a release of its own" }}{{ end }}
{{- $namespaces := .Values.controller.namespaces | uniq | sortAlpha }}
{{- $install := .Files.Get "files/controller.yaml" }}
{{- if .Values.controller.certificates }}
{{- $install = printf "%s---\n%s" (.Files.Get "files/certificates.yaml") (replace `certificates, expression: "false"` `certificates, expression: "true"` $install) }}
{{- end }}
{{- range $install | replace "certkeel-system" .Release.Namespace | splitList "\n---\n" }}
{{- $object := fromYaml (printf "%s\n" .) }}
{{- if eq $object.kind "Deployment" }}
{{- $container := first $object.spec.template.spec.containers }}
{{- $args := concat $container.args $.Values.extraArgs }}
{{- if $namespaces }}{{ $args = append $args (printf "--namespaces=%s" (join "," $namespaces)) }}{{ end }}
{{- if $.Values.controller.certificates }}{{ $args = concat $args (list "--certificates" (printf "--cluster-resource-namespace=%s" $.Values.controller.clusterResourceNamespace)) }}{{ end }}
{{- $_ := set (set (set $container "image" (include "certkeel.image" $)) "args" $args) "securityContext" $.Values.securityContext }}
{{- with $.Values.controller.resources }}{{ $_ := set $container "resources" . }}{{ end }}
{{- end }}
{{- if and $namespaces (eq $object.kind "ClusterRoleBinding") (hasSuffix ".served" $object.metadata.name) }}
{{- range $namespaces }}
---
{{ mergeOverwrite (deepCopy $object) (dict "kind" "RoleBinding" "metadata" (dict "namespace" .)) | toYaml }}
{{- end }}
{{- else if or $.Values.policy.enabled (not (hasPrefix "ValidatingAdmissionPolicy" $object.kind)) }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
