apiVersion: batch/v1
kind: Job
metadata: {name: modsieve-replay}
spec:
  completionMode: Indexed
  completions: 2  # keep --shards equal to this
  parallelism: 2
  backoffLimit: 6  # a replacement pod resumes from the checkpoint
  podReplacementPolicy: Failed  # so that two pods never write one file
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    metadata:
      labels: {app.kubernetes.io/component: replay}
    spec:
      restartPolicy: Never
      containers:
        - name: modsieve
          args:
            - replay
            - --topic=$(MODSIEVE_INPUT_TOPIC)
            - --since=7d
            - --shard=$(SHARD)
            - --shards=2
            - --out=/mnt/replay/verdicts-$(SHARD).jsonl
          env:
            - name: SHARD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          volumeMounts:
            - {name: replay, mountPath: /mnt/replay}
      volumes:
        - name: replay
          persistentVolumeClaim: {claimName: modsieve-replay}
