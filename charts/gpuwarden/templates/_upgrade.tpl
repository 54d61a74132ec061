{{/* What depends on the version that is installed. `helm template` sees no cluster, so there these render nothing. */}}

{{/* Fails if a pinned tag or digest would leave the old server behind this version's CRDs and webhooks. */}}
{{- define "gpuwarden.refuseOldImage" -}}
{{- with lookup "apps/v1" "Deployment" .Release.Namespace "gpuwarden" }}
  {{- $installed := dig "metadata" "labels" "app.kubernetes.io/version" $.Chart.AppVersion . }}
  {{- $image := include "gpuwarden.image" $ }}
  {{- $isKept := and (eq $image (first .spec.template.spec.containers).image) (or $.Values.image.digest (ne $.Values.image.pullPolicy "Always")) }}
  {{- if and $isKept (ne $installed $.Chart.AppVersion) }}
    {{- fail (printf "%s is the image of the installed version %s, and this chart needs %s: build that, and add --set image.tag=,image.digest= or name the new image" $image $installed $.Chart.AppVersion) }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
"true" if the first release's server may be running. Its leader releases pods without a look at the totals, so it must
not lead beside a later replica. Both releases of 0.1.0 have one image tag, but only the second ends its name in _v2.
*/}}
{{- define "gpuwarden.mustStopFirst" -}}
{{- $installed := lookup "apps/v1" "Deployment" .Release.Namespace "gpuwarden" | dig "metadata" "labels" "app.kubernetes.io/version" "" }}
{{- $leader := lookup "coordination.k8s.io/v1" "Lease" .Release.Namespace "gpuwarden" | dig "spec" "holderIdentity" "" }}
{{- if and (eq $installed "0.1.0") (not (hasSuffix "_v2" $leader)) }}true{{ end }}
{{- end }}
