# For `kubectl debug --custom`. Under a non-root user no capability would be in effect.
securityContext:
  runAsUser: 0
  runAsNonRoot: false
  capabilities:
    drop: [ALL]
    add: [BPF, PERFMON, SYS_PTRACE]
