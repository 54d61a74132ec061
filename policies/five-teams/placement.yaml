# Batch work is packed, so that whole nodes stay free. Indexed Jobs start whole, in one rack where they can.
# Inference is left out, so that the scheduler spreads its replicas.
apiVersion: gpuwarden.dev/v1
kind: Placement
metadata:
  name: batch-teams
spec:
  match: {namespaces: [language, robotics, students, builds]}
  groups: Auto
  keepTogether: [{key: example.com/rack}]
