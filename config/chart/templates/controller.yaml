{{- if .Values.controller.enabled }}
{{- if .Values.webhook.image }}{{ fail "controller.enabled and webhook.image exclude each other: install the webhook as a release of its own" }}{{ end }}
{{- $namespaces := .Values.controller.namespaces | uniq | sortAlpha }}
{{- $install := .Files.Get "files/controller.yaml" }}
{{- if .Values.controller.certificates }}
{{- $install = printf "%s---\n%s" (.Files.Get "files/certificates.yaml") (replace `certificates, expression: "false"` `certificates, expression: "true"` $install) }}
{{- end }}
{{- if and .Values.controller.certificates .Values.controller.aggregateClusterRoles }}
{{- $install = printf "%s---\n%s" (.Files.Get "files/user-roles.yaml") $install }}
{{- end }}
{{- $readOnly := .Values.controller.readOnly }}
{{- $unmanaged := .Values.controller.unmanaged | default "ignore" }}
{{- if $readOnly }}
{{- if or .Values.controller.certificates (eq $unmanaged "assist") }}{{ fail "controller.readOnly only monitors: leave out controller.certificates and controller.unmanaged" }}{{ end }}
{{- $objects := list (.Files.Get "files/read-only.yaml") }}
{{- range splitList "---\n" $install }}{{ if not (contains "\nkind: ClusterRole\n" .) }}{{ $objects = append $objects . }}{{ end }}{{ end }}
{{- $install = join "---\n" $objects | replace "certkeel-controller" "certkeel-monitor" }}
{{- end }}
{{- /* After `helm upgrade --reuse-values`, any value that an earlier chart lacked is missing. */}}
{{- $budget := .Values.controller.podDisruptionBudget | default dict }}
{{- if and (hasKey $budget "minAvailable") (hasKey $budget "maxUnavailable") }}{{ fail "controller.podDisruptionBudget takes minAvailable or maxUnavailable, not both" }}{{ end }}
{{- range $install | replace "certkeel-system" .Release.Namespace | splitList "\n---\n" }}
{{- $object := fromYaml (printf "%s\n" .) }}
{{- if eq $object.kind "Deployment" }}
{{- $container := first $object.spec.template.spec.containers }}
{{- $args := concat $container.args $.Values.extraArgs }}
{{- if $namespaces }}{{ $args = append $args (printf "--namespaces=%s" (join "," $namespaces)) }}{{ end }}
{{- if $.Values.controller.certificates }}{{ $args = concat $args (list "--certificates" (printf "--cluster-resource-namespace=%s" $.Values.controller.clusterResourceNamespace)) }}{{ end }}
{{- if $readOnly }}{{ $args = append $args "--read-only" }}{{ else if ne $unmanaged "ignore" }}{{ $args = append $args (printf "--unmanaged=%s" $unmanaged) }}{{ end }}
{{- $_ := set (set (set $container "image" (include "certkeel.image" $)) "args" $args) "securityContext" $.Values.securityContext }}
{{- with $.Values.controller.resources }}{{ $_ := set $container "resources" . }}{{ end }}
{{- if hasKey $.Values.controller "replicaCount" }}{{ $_ := set $object.spec "replicas" (int $.Values.controller.replicaCount) }}{{ end }}
{{- $pod := $object.spec.template }}
{{- range $field := list "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" "imagePullSecrets" }}
{{- with get $.Values.controller $field }}{{ $_ := set $pod.spec $field . }}{{ end }}
{{- end }}
{{- /* The selector's label comes first, so that no value replaces it. */}}
{{- $_ := set $pod.metadata "labels" (merge $pod.metadata.labels ($.Values.controller.podLabels | default dict)) }}
{{- with $.Values.controller.podAnnotations }}{{ $_ := set $pod.metadata "annotations" . }}{{ end }}
{{- end }}
{{- if eq $object.kind "PodDisruptionBudget" }}
{{- with pick $budget "minAvailable" "maxUnavailable" }}
{{- $_ := set $object "spec" (merge . (omit $object.spec "maxUnavailable")) }}
{{- end }}
{{- end }}
{{- if and $namespaces (eq $object.kind "ClusterRoleBinding") (hasSuffix ".served" $object.metadata.name) }}
{{- range $namespaces }}
---
{{ mergeOverwrite (deepCopy $object) (dict "kind" "RoleBinding" "metadata" (dict "namespace" .)) | toYaml }}
{{- end }}
{{- else if and (eq $object.kind "PodDisruptionBudget") (not $budget.enabled) }}
{{- else if or (and $.Values.policy.enabled (not $readOnly)) (not (hasPrefix "ValidatingAdmissionPolicy" $object.kind)) }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
