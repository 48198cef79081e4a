# Enables the objects in base/keda.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {group: keda.sh, name: modsieve}
    patch: |
      - {op: remove, path: /metadata/annotations/config.kubernetes.io~1local-config}
