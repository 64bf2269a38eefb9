# The example webhook, with certkeel as a library. There is no Secret here: the first replica makes it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - policy.yaml
  - workload.yaml
  - hooks.yaml
