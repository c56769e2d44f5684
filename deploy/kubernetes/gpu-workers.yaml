# One worker for each GPU. A fit uses every worker, so for device="gpu" set the cluster's own replicas to 0.
apiVersion: kubernetes.dask.org/v1
kind: DaskWorkerGroup
metadata:
  name: dfda-gpu
spec:
  cluster: dfda
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
      volumes: [{name: key, secret: {secretName: dfda-key, defaultMode: 288}}] # 0440
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: worker
          image: dfda:0.1.0-gpu
          # Dask counts blocks on the GPU against this limit, so keep it above the card's memory.
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 120GiB,
                 --dashboard-address, "127.0.0.1:0"]
          env: [{name: DASK_SCHEDULER_ADDRESS, value: "tls://dfda-scheduler:8786"}]
          envFrom: [{configMapRef: {name: dfda}}]
          volumeMounts: [{name: key, mountPath: /etc/dfda, readOnly: true}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: "4", memory: 128Gi}
            limits: {memory: 128Gi, nvidia.com/gpu: "1"}
