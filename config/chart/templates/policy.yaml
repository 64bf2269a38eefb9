{{- /* A chart cannot read files outside itself, so a test keeps this equal to config/base/policy.yaml. */}}
{{- if and .Values.policy.enabled (not .Values.controller.enabled) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "certkeel.name" . | quote }}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: service-account
      expression: {{ printf "request.userInfo.username == \"system:serviceaccount:%s:%s\"" .Release.Namespace (include "certkeel.serviceAccount" .) | quote }}
  matchConstraints:
    resourceRules:
      {{- if not (has "secrets" .Values.policy.except) }}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}
      {{- end }}
      {{- if not (has "leases" .Values.policy.except) }}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [leases]}
      {{- end }}
      {{- if not (has "pods" .Values.policy.except) }}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
      {{- end }}
      {{- if not (has "validatingwebhookconfigurations" .Values.policy.except) }}
      - {apiGroups: [admissionregistration.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [validatingwebhookconfigurations]}
      {{- end }}
      {{- if not (has "mutatingwebhookconfigurations" .Values.policy.except) }}
      - {apiGroups: [admissionregistration.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [mutatingwebhookconfigurations]}
      {{- end }}
      {{- if not (has "customresourcedefinitions" .Values.policy.except) }}
      - {apiGroups: [apiextensions.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [customresourcedefinitions]}
      {{- end }}
      {{- if not (has "apiservices" .Values.policy.except) }}
      - {apiGroups: [apiregistration.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [apiservices]}
      {{- end }}
      {{- if include "certkeel.restarts" . }}
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [{{ quote .Values.workload.resource }}]}
      {{- end }}
  variables:
    - name: secrets
      expression: {{ include "certkeel.secret" . | list | toJson | quote }}
    - name: services
      expression: {{ printf "%s/%s" .Release.Namespace (include "certkeel.service" .) | list | toJson | quote }}
    - name: kind
      expression: request.resource.resource
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
    # The entry of a CRD or an APIService, as a pair of new and old.
    - name: entries
      expression: |
        variables.kind == "apiservices" ? [[variables.new.spec, variables.old.spec]] :
        variables.kind == "customresourcedefinitions" ?
          (has(variables.old.spec.conversion.webhook) ?
            [[variables.new.spec.conversion.webhook.clientConfig, variables.old.spec.conversion.webhook.clientConfig]] : []) : []
    - name: annotations
      expression: |
        [variables.new, variables.old].map(it, has(it.metadata.annotations) ? it.metadata.annotations : dyn({}))
    # Each part is a new map, the old map, and the keys in which they may differ.
    - name: parts
      expression: |
        [[variables.new.metadata, variables.old.metadata,
          dyn(["managedFields", "generation", "resourceVersion"] + (variables.kind in ["pods", "daemonsets"] ? ["annotations"] : []))]] +
        variables.entries.map(pair, [pair[0], pair[1], dyn(["caBundle", "insecureSkipTLSVerify"])]) +
        (variables.kind == "apiservices" ? [] :
         variables.kind == "pods" ? [[variables.new.spec, variables.old.spec, dyn([])]] :
         request.resource.group == "apps" ?
           [[variables.annotations[0], variables.annotations[1], dyn(["deprecated.daemonset.template.generation"])],
            [variables.new.spec, variables.old.spec, dyn(["template"])],
            [variables.new.spec.template, variables.old.spec.template, dyn(["metadata"])],
            [variables.new.spec.template.metadata, variables.old.spec.template.metadata, dyn(["annotations"])],
            [variables.new, variables.old].map(it, has(it.spec.template.metadata.annotations) ? it.spec.template.metadata.annotations : dyn({})) +
              [dyn(["certkeel.io/restarted-for"])]] :
         variables.kind == "customresourcedefinitions" ?
           [[variables.new.spec, variables.old.spec, dyn(size(variables.entries) > 0 ? ["conversion"] : [])]] +
           variables.entries.map(pair,
             [variables.new.spec.conversion.webhook, variables.old.spec.conversion.webhook, dyn(["clientConfig"])]) : [])
    - name: hooks
      expression: |
        [variables.new, variables.old].map(it, it != null && has(it.webhooks) ? it.webhooks : dyn([]))
    - name: knownFields
      expression: |
        ["name", "clientConfig", "rules", "failurePolicy", "matchPolicy", "namespaceSelector", "objectSelector", "sideEffects",
         "timeoutSeconds", "admissionReviewVersions", "reinvocationPolicy", "matchConditions"]
    - name: fixedFields
      expression: |
        variables.knownFields.filter(key, key != "clientConfig") + (size(variables.hooks[1]) == 0 ? [] :
          variables.hooks[1][0].filter(key, !(key in variables.knownFields)).map(key, string(key)))
    - name: fixedParts
      expression: |
        variables.hooks.map(hooks, hooks.map(hook, variables.fixedFields.map(key, key in hook ? hook[key] : dyn(null)) + [dyn(size(hook))]))
    - name: fixedClients
      expression: |
        variables.hooks.map(hooks, hooks.map(hook, hook.clientConfig).map(client, [
          has(client.service) ? client.service : client.url,
          has(client.caBundle) && has(client.service) &&
            !(client.service["namespace"] + "/" + client.service.name in variables.services) ? client.caBundle : dyn("")]))
  validations:
    - message: certkeel may create only its own two Secrets and its Lease
      expression: |
        request.operation != "CREATE" ||
        (variables.kind == "leases" ? variables.new.metadata.name in variables.secrets :
          variables.secrets.exists(name, variables.new.metadata.name in [name, name + "-ca"]) &&
          variables.new.type in ["Opaque", "kubernetes.io/tls"])
    - message: certkeel may change only the certkeel.io/ annotations of its own Pod
      expression: |
        variables.kind != "pods" ||
        has(request.userInfo.extra) && "authentication.kubernetes.io/pod-name" in request.userInfo.extra &&
        request.userInfo.extra["authentication.kubernetes.io/pod-name"] == [request.name] &&
        variables.annotations.all(one, variables.annotations.all(other,
          one.all(key, key.startsWith("certkeel.io/") || key in other && one[key] == other[key])))
    - message: certkeel may change nothing in a list of webhooks but the caBundle of its own Service
      expression: variables.fixedParts[0] == variables.fixedParts[1] && variables.fixedClients[0] == variables.fixedClients[1]
    - message: certkeel may change only a target's caBundle, its own Pod's annotations, or certkeel.io/restarted-for
      expression: |
        request.operation == "CREATE" || variables.parts.all(part,
          part[0].all(key, key in part[2] || key in part[1] && part[0][key] == part[1][key]) &&
          part[1].all(key, key in part[2] || key in part[0]))
    - message: certkeel may not turn verification off, nor change an entry of another Service
      expression: |
        request.operation == "CREATE" || variables.entries.all(pair, pair[0] == pair[1] ||
          !(has(pair[0].insecureSkipTLSVerify) && pair[0].insecureSkipTLSVerify) &&
          (!has(pair[1].service) || pair[1].service["namespace"] + "/" + pair[1].service.name in variables.services))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "certkeel.name" . | quote }}
spec:
  policyName: {{ include "certkeel.name" . | quote }}
  validationActions: [Deny]
{{- end }}
