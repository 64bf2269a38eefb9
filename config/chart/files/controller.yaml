# The controller's install. `certkeel manifests` and the chart both fill in the namespace and the image.
apiVersion: v1
kind: ServiceAccount
metadata: {name: certkeel-controller, namespace: "certkeel-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: certkeel-controller, namespace: "certkeel-system"}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [certkeel-controller], verbs: [get, list, watch, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: certkeel-controller, namespace: "certkeel-system"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: certkeel-controller}
subjects: [{kind: ServiceAccount, name: certkeel-controller, namespace: "certkeel-system"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: certkeel-controller.certkeel-system.targets}
rules:
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations], verbs: [get, list, watch, patch]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list, watch, patch]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get, list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: certkeel-controller.certkeel-system.targets}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: certkeel-controller.certkeel-system.targets}
subjects: [{kind: ServiceAccount, name: certkeel-controller, namespace: "certkeel-system"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: certkeel-controller.certkeel-system.served}
rules:
  - {apiGroups: [""], resources: [services, pods], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, patch, create]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list, watch, patch]}
---
# With a list of namespaces, this becomes a RoleBinding in each.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: certkeel-controller.certkeel-system.served}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: certkeel-controller.certkeel-system.served}
subjects: [{kind: ServiceAccount, name: certkeel-controller, namespace: "certkeel-system"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: certkeel-controller.certkeel-system}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: service-account
      expression: request.userInfo.username == "system:serviceaccount:certkeel-system:certkeel-controller"
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets, events]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [leases]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets, services, pods]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [deployments, statefulsets, daemonsets]}
      - {apiGroups: [admissionregistration.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]}
      - {apiGroups: [apiextensions.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [customresourcedefinitions]}
      - {apiGroups: [apiregistration.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [apiservices]}
  variables:
    # `--certificates` turns this on.
    - {name: certificates, expression: "false"}
    - {name: kind, expression: request.resource.resource}
    - {name: creates, expression: request.operation == "CREATE"}
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    # These two are pairs of new and old.
    - name: annotations
      expression: |
        [variables.new, variables.old].map(it, it != null && has(it.metadata.annotations) ? it.metadata.annotations : dyn({}))
    - name: labels
      expression: |
        [variables.new, variables.old].map(it, it != null && has(it.metadata.labels) ? it.metadata.labels : dyn({}))
    # A Certificate's Secret, and the CA Secret beside it.
    - name: certified
      expression: |
        variables.certificates && variables.kind == "secrets" && variables.new.type in ["Opaque", "kubernetes.io/tls"] &&
        ("cert-manager.io/certificate-name" in variables.annotations[0] || variables.new.metadata.name.endsWith(".certkeel"))
    # The Certificate CRD that certkeel has created, whose schema it may bring up to date.
    - name: isOwnCrd
      expression: |
        variables.certificates && request.name == "certificates.cert-manager.io" &&
        variables.labels[1].exists(key, key == "app.kubernetes.io/managed-by" && variables.labels[1][key] == "certkeel")
    # The entry of a CRD or an APIService, as a pair of new and old.
    - name: entries
      expression: |
        variables.kind == "apiservices" ? [[variables.new.spec, variables.old.spec]] :
        variables.kind == "customresourcedefinitions" ?
          (has(variables.old.spec.conversion.webhook) ?
            [[variables.new.spec.conversion.webhook.clientConfig, variables.old.spec.conversion.webhook.clientConfig]] : []) : []
    - name: ownAnnotations
      expression: |
        variables.kind == "services" ? ["certkeel.io/settings", "certkeel.io/report"] :
        variables.kind == "daemonsets" ? ["deprecated.daemonset.template.generation"] :
        variables.certified ? variables.annotations[0].map(key, string(key)) + variables.annotations[1].map(key, string(key)) :
        variables.kind == "secrets" ? ["format", "leaf", "adopted", "rotate", "forced", "linger", "revoked"].map(key, "certkeel.io/" + key) :
        variables.kind == "pods" ? ["certkeel.io/format", "certkeel.io/wake"] +
          variables.annotations[0].filter(key, key.startsWith("certkeel.io/report-")).map(key, string(key)) : []
    # It may give up owning a Secret, and may add no owner.
    - name: dropsOwners
      expression: |
        variables.kind == "secrets" && has(variables.old.metadata.ownerReferences) &&
        (!has(variables.new.metadata.ownerReferences) ||
         variables.new.metadata.ownerReferences.all(owner, owner in variables.old.metadata.ownerReferences))
    # Each part is a new map, the old map, and the keys in which they may differ.
    - name: parts
      expression: |
        [[variables.new.metadata, variables.old.metadata,
          dyn(["managedFields", "generation", "resourceVersion", "annotations", "labels"] + (variables.dropsOwners ? ["ownerReferences"] : []))],
         [variables.annotations[0], variables.annotations[1], dyn(variables.ownAnnotations)],
         [variables.labels[0], variables.labels[1], dyn(
           variables.certified ? variables.labels[0].map(key, string(key)) + variables.labels[1].map(key, string(key)) :
           variables.kind == "secrets" ? ["certkeel.io/service", "app.kubernetes.io/managed-by"] : [])]] +
        variables.entries.map(pair, [pair[0], pair[1], dyn(["caBundle", "insecureSkipTLSVerify"])]) +
        (variables.kind == "apiservices" ? [] :
         variables.kind == "secrets" ? [[variables.new, variables.old, dyn(["metadata", "data"])]] :
         variables.kind in ["pods", "services"] ? [[variables.new.spec, variables.old.spec, dyn([])]] :
         request.resource.group == "apps" ?
           [[variables.new.spec, variables.old.spec, dyn(["template"])],
            [variables.new.spec.template, variables.old.spec.template, dyn(["metadata"])],
            [variables.new.spec.template.metadata, variables.old.spec.template.metadata, dyn(["annotations"])],
            [variables.new, variables.old].map(it, has(it.spec.template.metadata.annotations) ? it.spec.template.metadata.annotations : dyn({})) +
              [dyn(["certkeel.io/restarted-for"])]] :
         variables.kind == "customresourcedefinitions" ?
           [[variables.new.spec, variables.old.spec,
             dyn(size(variables.entries) > 0 ? ["conversion"] : variables.isOwnCrd ? ["versions"] : [])]] +
           variables.entries.map(pair,
             [variables.new.spec.conversion.webhook, variables.old.spec.conversion.webhook, dyn(["clientConfig"])]) : [])
    - name: isClaimed
      expression: |
        "certkeel.io/service" in variables.annotations[1] ||
        variables.certificates && variables.annotations[1].exists(key, key.startsWith("cert-manager.io/inject-ca-from"))
    # The new and the old hooks. Pairing them up would exceed CEL's cost limit, so each list is reduced and then compared.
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
          has(client.caBundle) && has(client.url) && !variables.isClaimed ? client.caBundle : dyn("")]))
  validations:
    - message: certkeel may create only its Lease, its Events, cert-manager's three CRDs, and Secrets that it marks
      expression: |
        !variables.creates ||
        (variables.kind == "leases" ? variables.new.metadata.name == "certkeel-controller" :
         variables.kind == "events" ? variables.new.reportingComponent == "certkeel" && variables.new.involvedObject.kind in ["Service", "Certificate"] :
         variables.kind == "customresourcedefinitions" ? variables.certificates && variables.new.spec.group == "cert-manager.io" &&
           variables.new.spec.names.plural in ["certificates", "issuers", "clusterissuers"] && variables.new.spec.conversion.strategy == "None" :
         variables.certified || variables.new.type in ["Opaque", "kubernetes.io/tls"] && "certkeel.io/service" in variables.labels[0])
    - message: certkeel may change only a Secret that is blank, is its own or a Certificate's, or lists Services
      expression: |
        variables.creates || variables.kind != "secrets" || variables.certified ||
        "certkeel.io/service" in variables.labels[1] || "certkeel.io/services" in variables.annotations[1] ||
        !has(variables.old.data) || variables.old.data.all(key, variables.old.data[key] in [dyn(null), dyn(""), dyn("Cg==")])
    - message: certkeel may annotate only a Service with the label certkeel.io/managed, and a Pod that mounts a Secret
      expression: |
        variables.kind == "services" ? "certkeel.io/managed" in variables.labels[1] :
        variables.kind == "pods" ? has(variables.old.spec.volumes) && variables.old.spec.volumes.exists(volume,
          has(volume.secret) || has(volume.projected) && volume.projected.sources.exists(source, has(source.secret))) : true
    - message: certkeel may change nothing in a list of webhooks but a caBundle, and that of a url only where an annotation hands it over
      expression: variables.fixedParts[0] == variables.fixedParts[1] && variables.fixedClients[0] == variables.fixedClients[1]
    - message: certkeel may change only a caBundle, a Secret's data, or its own annotations and labels
      expression: |
        variables.creates || variables.parts.all(part,
          part[0].all(key, key in part[2] || key in part[1] && part[0][key] == part[1][key]) &&
          part[1].all(key, key in part[2] || key in part[0]))
    - message: certkeel may not turn verification off, nor change an entry with a url that no annotation hands to it
      expression: |
        variables.creates || variables.entries.all(pair, pair[0] == pair[1] ||
          !(has(pair[0].insecureSkipTLSVerify) && pair[0].insecureSkipTLSVerify) &&
          (has(pair[1].service) || variables.isClaimed))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: certkeel-controller.certkeel-system}
spec: {policyName: certkeel-controller.certkeel-system, validationActions: [Deny]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: certkeel-controller, namespace: "certkeel-system"}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: certkeel-controller}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: certkeel-controller, namespace: "certkeel-system"}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: certkeel-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: certkeel-controller}
    spec:
      serviceAccountName: certkeel-controller
      nodeSelector: {kubernetes.io/os: linux}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: certkeel-controller}
      containers:
        - name: certkeel
          image: IMAGE
          args: [controller]
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports: [{name: certkeel, containerPort: 9797}]
          livenessProbe: {httpGet: {path: /livez, port: certkeel}, periodSeconds: 20, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: certkeel}, periodSeconds: 2, timeoutSeconds: 5}
          resources:
            requests: {cpu: 100m, memory: 24Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
