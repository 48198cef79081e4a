apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../server]
images:
  - {name: modsieve, newName: registry.example.com/modsieve}
