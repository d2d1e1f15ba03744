apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: physaddr
spec:
  selector:
    matchLabels: { app: physaddr }
  template:
    metadata:
      labels: { app: physaddr }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9747"
    spec:
      # Tasks outside physaddr's pid namespace have no names.
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector: { kubernetes.io/os: linux }
      tolerations:
        - operator: Exists
      containers:
        - name: physaddr
          # Change this to where you pushed the image.
          image: localhost/physaddr:latest
          args: [serve, --listen, ":9747"]
          ports:
            - { name: metrics, containerPort: 9747 }
          readinessProbe:
            httpGet: { path: /metrics, port: metrics }
          resources:
            # 128Mi for physaddr and its workers, and the rest for the kernel's maps on up to 64 CPUs.
            requests: { cpu: 50m, memory: 192Mi }
            limits: { memory: 512Mi }
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            # The default profiles keep it from other containers' /proc. appArmorProfile needs Kubernetes 1.30.
            appArmorProfile: { type: Unconfined }
            seLinuxOptions: { type: spc_t }
            capabilities:
              drop: [ALL]
              # Debian and Ubuntu need SYS_ADMIN, and Linux 5.10 needs SYS_RESOURCE. See docs/containers.md.
              add: [BPF, PERFMON, SYS_PTRACE, IPC_LOCK, SYS_ADMIN, SYS_RESOURCE]
---
# The metrics name every pod's commands, and `serve` has no authentication. So only the scraper may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: physaddr
spec:
  podSelector:
    matchLabels: { app: physaddr }
  policyTypes: [Ingress]
  ingress:
    - from:
        # Change these to your scraper's namespace and labels. They are one item, so a pod must match both.
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
          podSelector:
            matchLabels: { app.kubernetes.io/name: prometheus }
      ports:
        - { protocol: TCP, port: metrics }
