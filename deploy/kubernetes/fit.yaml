# A fit on that cluster. If its pod is evicted, the next one goes on from the checkpoint.
apiVersion: batch/v1
kind: Job
metadata:
  name: dfda-fit
spec:
  backoffLimit: 6
  template:
    metadata:
      labels: {dask.org/cluster-name: dfda} # the network policy lets it in
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
      volumes: [{name: key, secret: {secretName: dfda-key, defaultMode: 288}}] # 0440
      containers:
        - name: fit
          image: dfda:0.1.0
          args: [python, /opt/dfda/deploy/run.py, --workers, "4",
                 /opt/dfda/examples/resumable_fit.py, "s3://YOUR_BUCKET/run"]
          env: [{name: DASK_SCHEDULER_ADDRESS, value: "tls://dfda-scheduler:8786"}]
          envFrom: [{configMapRef: {name: dfda}}]
          volumeMounts: [{name: key, mountPath: /etc/dfda, readOnly: true}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi}
