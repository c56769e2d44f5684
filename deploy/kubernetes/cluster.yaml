# A cluster for Dask's Kubernetes operator, under mutual TLS. docs/clusters.md has the commands.
apiVersion: v1
kind: ConfigMap
metadata:
  name: dfda
data:
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /etc/dfda/cluster.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /etc/dfda/cluster.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /etc/dfda/cluster.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /etc/dfda/cluster.pem
---
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dfda
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &pod {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
      volumes: &volumes [{name: key, secret: {secretName: dfda-key, defaultMode: 288}}] # 0440
      containers:
        - name: scheduler
          image: dfda:0.1.0
          # The dashboard has no login, so only `kubectl port-forward` reaches it.
          args: [dask, scheduler, --protocol, tls, --port, "8786", --dashboard-address, "127.0.0.1:8787"]
          envFrom: &tls [{configMapRef: {name: dfda}}]
          volumeMounts: &mounts [{name: key, mountPath: /etc/dfda, readOnly: true}]
          securityContext: &container {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            exec:
              command: [python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8787/health')"]
            timeoutSeconds: 10
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: dfda, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      securityContext: *pod
      volumes: *volumes
      containers:
        - name: worker
          image: dfda:0.1.0
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "8", --memory-limit, 30GiB,
                 --dashboard-address, "127.0.0.1:0"]
          env: [{name: DASK_SCHEDULER_ADDRESS, value: "tls://dfda-scheduler:8786"}] # the operator's is tcp://
          envFrom: *tls
          volumeMounts: *mounts
          securityContext: *container
          resources:
            requests: {cpu: "8", memory: 32Gi}
            limits: {memory: 32Gi}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dfda
spec:
  podSelector: {matchLabels: {dask.org/cluster-name: dfda}}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {dask.org/cluster-name: dfda}}}]
