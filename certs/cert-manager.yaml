# A serving certificate from cert-manager, for a Service "gpuwarden" in the namespace "gpuwarden".
# Mount the Secret "gpuwarden-tls" at --cert-dir, and annotate all three webhook configurations with
#   cert-manager.io/inject-ca-from: gpuwarden/gpuwarden
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: gpuwarden-bootstrap, namespace: gpuwarden}
spec:
  selfSigned: {}
---
# A lasting CA, so that renewing the serving certificate leaves caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: gpuwarden-ca, namespace: gpuwarden}
spec:
  isCA: true
  commonName: gpuwarden CA
  secretName: gpuwarden-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: gpuwarden-bootstrap}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: gpuwarden, namespace: gpuwarden}
spec:
  ca: {secretName: gpuwarden-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: gpuwarden, namespace: gpuwarden}
spec:
  secretName: gpuwarden-tls
  commonName: gpuwarden
  dnsNames: [gpuwarden.gpuwarden.svc]
  duration: 2160h
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {kind: Issuer, name: gpuwarden}
