# Reads a policy directory, including weights, from a claim named modsieve-policy that you supply.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: modsieve
    behavior: merge
    literals:
      - MODSIEVE_POLICY=/mnt/policy
patches:
  - target: {kind: Deployment|Job, labelSelector: app.kubernetes.io/name=modsieve}
    patch: |
      kind: Deployment
      apiVersion: apps/v1
      metadata: {name: any}
      spec:
        template:
          spec:
            containers:
              - name: modsieve
                volumeMounts:
                  - {name: policy, mountPath: /mnt/policy, readOnly: true}
            volumes:
              - name: policy
                persistentVolumeClaim: {claimName: modsieve-policy, readOnly: true}
