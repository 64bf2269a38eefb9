# With `--read-only`, these replace the ClusterRoles of controller.yaml, and every object is renamed certkeel-monitor.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: certkeel-controller.certkeel-system.targets}
rules:
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations], verbs: [list, watch]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: certkeel-controller.certkeel-system.served}
rules:
  - {apiGroups: [""], resources: [services, pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
