apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: modsieve-replay}
spec:
  accessModes: [ReadWriteOnce]  # ReadWriteMany lets the shards run on different nodes at once
  resources:
    requests: {storage: 20Gi}
