# One fit on a cluster of its own, for the dask operator.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dmca-fit
spec:
  job:
    spec:
      restartPolicy: OnFailure
      terminationGracePeriodSeconds: 120  # to save a checkpoint
      securityContext: &user
        runAsNonRoot: true
        fsGroup: 1000
      containers:
        - name: fit
          image: &image dmca:latest
          imagePullPolicy: IfNotPresent
          args: [dmca, fit, /data/data.zarr, --out, /data/result, --resume,
                 --scheduler, $(DASK_SCHEDULER_ADDRESS)]
          # Mutual TLS admits only pods that mount the secret. HTTP has no authentication.
          env: &environment
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://dmca-fit-scheduler:8786"}
            - {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /tls/tls.crt}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT, value: /tls/tls.crt}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY, value: /tls/tls.key}
            - {name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT, value: /tls/tls.crt}
            - {name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY, value: /tls/tls.key}
            - {name: DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT, value: /tls/tls.crt}
            - {name: DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY, value: /tls/tls.key}
            - {name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES, value: "['distributed.http.health']"}
            - {name: DASK_DISTRIBUTED__WORKER__HTTP__ROUTES, value: "[]"}
          resources:
            limits: {cpu: "2", memory: 8Gi}
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
            - &tls_mount {name: tls, mountPath: /tls, readOnly: true}
      volumes: &volumes
        - name: data
          persistentVolumeClaim: {claimName: dmca}
        - &tls_volume
          name: tls
          secret: {secretName: dmca-tls, defaultMode: 288}  # 0440
  cluster:
    spec:
      worker:
        replicas: 4
        spec:
          securityContext: *user
          containers:
            - name: worker
              image: *image
              imagePullPolicy: IfNotPresent
              # dmca plans by --memory-limit, so keep it equal to the container's limit.
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "4",
                     --memory-limit, 8GiB, --no-dashboard, --preload, dmca.resources.tls]
              env: *environment
              resources:
                limits: {cpu: "4", memory: 8Gi}
              volumeMounts: *mounts
          volumes: *volumes
      scheduler:
        spec:
          securityContext: *user
          containers:
            - name: scheduler
              image: *image
              imagePullPolicy: IfNotPresent
              args: [dask, scheduler, --protocol, tls, --no-dashboard, --preload, dmca.resources.tls]
              env: *environment
              volumeMounts: [*tls_mount]
              resources:
                limits: {cpu: "1", memory: 4Gi}
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {port: http-dashboard, path: /health}
          volumes: [*tls_volume]
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: dmca-fit
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
