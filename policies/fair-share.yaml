# Two teams share 16 GPUs. Either may use them all while the other is idle. When both want more, team-b gets
# three for each one of team-a's. See docs/concepts/fair-share.md.
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata:
  name: research
spec:
  quotas:
    - {name: gpu, nominal: 16}
  # With `Evict`, a team that comes late preempts borrowers instead of waiting for their pods to finish.
  reclaim: Never
---
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata:
  name: team-a
spec:
  parent: research
  weight: 1
  match:
    namespaces: [team-a]
---
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata:
  name: team-b
spec:
  parent: research
  weight: 3
  match:
    namespaces: [team-b]
