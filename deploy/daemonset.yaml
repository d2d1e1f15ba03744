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
            requests: { cpu: 50m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              # Add SYS_ADMIN for the kind of memory.
              add: [BPF, PERFMON, SYS_PTRACE]
