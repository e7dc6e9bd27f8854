# Holds the store, the checkpoints and the result. The job and every worker mount it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dmca
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
