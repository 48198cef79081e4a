apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  # The pattern also matches the image after a lower overlay has added a registry.
  - {name: "(.*/)?modsieve", newTag: 0.1.0-cuda}
configMapGenerator:
  - name: modsieve
    behavior: merge
    literals:
      - MODSIEVE_DEVICE=cuda
patches:
  - target: {kind: Deployment|Job, labelSelector: app.kubernetes.io/name=modsieve}
    patch: |
      kind: Deployment
      apiVersion: apps/v1
      metadata: {name: any}
      spec:
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: modsieve
                resources:
                  requests: {memory: 6Gi}
                  limits: {memory: 6Gi, nvidia.com/gpu: 1}
  # A rollout starts the new pod first, so it may wait for a GPU node and a large image.
  - target: {kind: Deployment, labelSelector: app.kubernetes.io/name=modsieve}
    patch: |
      - {op: add, path: /spec/progressDeadlineSeconds, value: 1800}
  # The worker starts one frontend process per core, less one core for the engine: six frontends.
  # Seven cores fit on an 8-vCPU node beside its system pods.
  - target: {kind: Deployment, name: modsieve}
    patch: |
      kind: Deployment
      apiVersion: apps/v1
      metadata: {name: modsieve}
      spec:
        template:
          spec:
            containers:
              - name: modsieve
                resources:
                  requests: {cpu: "7", memory: 8Gi}
                  limits: {cpu: "7", memory: 8Gi}
  # These apply with the `keda` component. Four pods of six frontends require 24 partitions.
  - target: {kind: ScaledObject, name: modsieve}
    patch: |
      - {op: replace, path: /spec/maxReplicaCount, value: 4}
      - {op: replace, path: /spec/triggers/0/metadata/lagThreshold, value: "100000"}
      - op: replace
        path: /spec/advanced/horizontalPodAutoscalerConfig/behavior/scaleDown/stabilizationWindowSeconds
        value: 1800
