{{- with .Values.podMonitor }}
{{- if .enabled }}
{{- $name := ternary "certkeel-monitor" "certkeel-controller" ($.Values.controller.readOnly | default false) }}
{{- $usual := ternary (dict "app.kubernetes.io/name" $name) (dict "app.kubernetes.io/instance" $.Release.Name) $.Values.controller.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ printf "certkeel-%s" $.Release.Name | quote }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ toJson .labels }}
spec:
  selector: {matchLabels: {{ .podLabels | default $usual | toJson }}}
  podMetricsEndpoints:
    # The controller's series carry their webhook's namespace.
    - {port: certkeel, honorLabels: true}
{{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ printf "certkeel-%s" .Release.Name | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.prometheusRule.labels }}
spec: {{ .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
