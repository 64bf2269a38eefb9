# docs/security.md gives the reason for each rule.
apiVersion: v1
kind: ServiceAccount
metadata: {name: example-webhook, namespace: certkeel-example}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: certkeel.certkeel-example.example-webhook, namespace: certkeel-example}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [example-webhook-tls], verbs: [get, list, watch, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [example-webhook-tls, example-webhook-tls-ca], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [services], resourceNames: [example-webhook], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [example-webhook], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: certkeel.certkeel-example.example-webhook, namespace: certkeel-example}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: certkeel.certkeel-example.example-webhook}
subjects:
  - {kind: ServiceAccount, name: example-webhook, namespace: certkeel-example}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: certkeel.certkeel-example.example-webhook}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    resourceNames: [example-webhook]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: certkeel.certkeel-example.example-webhook}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: certkeel.certkeel-example.example-webhook}
subjects:
  - {kind: ServiceAccount, name: example-webhook, namespace: certkeel-example}
